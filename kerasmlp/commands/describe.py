"""`describe`: the layers of a finished run, or of the run that some settings would start. It builds nothing."""

from kerasmlp.commands import planning
from kerasmlp.console import format_table
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.summary import layer_table
from kerasmlp.runs.migration import open_finished
from kerasmlp.settings.config import Config

# A title, which is empty for a model of one network, and a table of layers.
Tables = list[tuple[str, list[list[str]]]]


def describe(config: Config) -> str:
    if config.model_dir:
        model = open_finished(config.model_dir).read_model()
        tables, total = (
            model_tables(model),
            f"{len(model.members)} members, with {model.parameters:,} parameters in all.",
        )
    else:
        plan = planning.intend(*planning.load(config)).plan
        folds, kinds = max(1, plan.splits.count), len(plan.recipe.networks)
        titles = [f"{name}: {folds} member{'s' * (folds > 1)}" * (folds * kinds > 1) for name in plan.sizes]
        tables = [(title, layer_table(*size)) for title, size in zip(titles, plan.sizes.values(), strict=True)]
        total = f"Up to {folds * kinds} members: training drops the kinds that add nothing."
    parts = [f"{title}\n{format_table(table)}".lstrip() for title, table in tables]
    return "\n\n".join([*parts, total] if tables[0][0] else parts)


def model_tables(model: Predictor) -> Tables:
    """A table for each kind of member. Folds can differ slightly in their first layer; the first stands for them."""
    tables = []
    for name in dict.fromkeys(member.name for member in model.members):
        first, *_ = members = [member for member in model.members if member.name == name]
        share = sum(member.share for member in members)
        title = f"{name}: {len(members)} member{'s' * (len(members) > 1)}, {share:.0%} of the output"
        tables.append((title * (len(model.members) > 1), layer_table(first.widths, first.encoder_size)))
    return tables
