"""`describe`: the layers of a finished run, or of the run that some settings would start. It trains nothing."""

from kerasmlp.commands import preparation
from kerasmlp.console import format_table
from kerasmlp.predictor.keras_part import KerasNetwork
from kerasmlp.predictor.member import Member
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.summary import layer_table
from kerasmlp.runs.opening import open_finished
from kerasmlp.settings.config import Config

# For each preset: a title, which is empty for a model of one network, and a table of its layers.
Tables = list[tuple[str, list[list[str]]]]


def describe(config: Config) -> str:
    if config.model_dir:
        predictor = open_finished(config.model_dir).read_model()
        tables = model_tables(predictor)
        members = len(predictor.members)
        total = f"{members} members, with {predictor.parameters:,} parameters in all."
    else:
        run = preparation.define(*preparation.read_data(config))
        if run.own_network:
            return format_table(_layer_table(run.own_network.current_member()))
        folds = max(1, run.dataset.splits.count)
        members = folds * len(run.sizes)
        tables = [(f"{preset}: {_members(folds)}", layer_table(*size)) for preset, size in run.sizes.items()]
        total = f"Up to {members} members: training drops the presets that add nothing."
    if members == 1:
        return format_table(tables[0][1])
    return "\n\n".join([*(f"{title}\n{format_table(table)}" for title, table in tables), total])


def model_tables(predictor: Predictor) -> Tables:
    tables = []
    for preset in dict.fromkeys(member.preset for member in predictor.members):
        members = [member for member in predictor.members if member.preset == preset]
        share = sum(member.share for member in members)
        title = f"{preset}: {_members(len(members))}, {share:.0%} of the output" if len(predictor.members) > 1 else ""
        tables.append((title, _layer_table(members[0])))
    return tables


def _layer_table(member: Member) -> list[list[str]]:
    if isinstance(member.network, KerasNetwork):
        total = ["total", "", "", f"{member.parameters:,}"]
        return [["layer", "type", "output", "parameters"], *member.network.layer_rows, total]
    return layer_table(member.widths, member.encoder_parameters)


def _members(count: int) -> str:
    return "1 member" if count == 1 else f"{count} members"
