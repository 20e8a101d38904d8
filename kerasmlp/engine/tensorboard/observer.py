"""What TensorBoard shows of a run, and when. Samples are small and inspections few, so it costs little however long."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from kerasmlp.engine.observers import Observer
from kerasmlp.engine.plan import Plan
from kerasmlp.engine.tensorboard import drawings, summaries
from kerasmlp.engine.tensorboard.health import health
from kerasmlp.engine.tensorboard.summaries import Summary, histogram, image, scalar, table
from kerasmlp.predictor import views
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.scores import Outcomes
from kerasmlp.runs.checkpoints import Row
from kerasmlp.runs.results import Results
from kerasmlp.settings.config import Config

INSPECTIONS = 6
SAMPLE_ROWS, PROJECTED_ROWS = 256, 500
MAX_UNITS, MAX_TEMPLATES, MAX_CLASSES, MAX_MISTAKES = 18, 100, 20, 18
# The paths are relative, so the run can move. Labels go in a .txt file, which no spreadsheet takes for its own.
PROJECTOR = 'embeddings { tensor_name: "last_hidden_layer" tensor_path: "activations.tsv" metadata_path: "labels.txt" }'


class TensorBoard(Observer):
    """Writes `train/` and `validation/` in the folder `run`, after the `reported` epochs that are there already."""

    def __init__(self, run: Path, config: Config, plan: Plan, reported: int) -> None:
        self.run, self.plan, self.profile, self.epochs = run, plan, config.profile, plan.recipe.networks[0].epochs
        self.trace, self.files = ExitStack(), ExitStack()
        self.train, self.validation = (
            self.files.enter_context(closing(summaries.reopen(run / name, reported)))
            for name in ("train", "validation")
        )
        # All but the curves is worked out in this thread, while the next epoch runs or the model is saved.
        self.thread, self.jobs = ThreadPoolExecutor(1), list[Future]()
        summaries.write_hparams(run, config, {})
        if not reported:
            self.train.write(0, [summaries.settings_table(config)])

    def on_round(self, title: str, done: int, epochs: int) -> None:
        self.epochs = self.epochs if title else epochs
        if self.profile and not title:
            self.trace.enter_context(summaries.tracing(self.run / "profile"))

    def on_epoch(self, row: Row, model: Callable[[], Predictor]) -> None:
        """The tags are those that Keras uses."""
        self.trace.close()
        epoch = int(row["epoch"])
        row = row | {"examples_per_second": len(self.plan.splits.trained) / row["seconds"]}
        trained = [name for name in row if name != "epoch" and not name.startswith("val_")]
        self.train.write(epoch, [scalar(f"epoch_{name}", row[name]) for name in trained])
        self.validation.write(epoch, [scalar(f"epoch_{name[4:]}", row[name]) for name in row if name[:4] == "val_"])
        if epoch in (1, self.epochs) or epoch % math.ceil(self.epochs / INSPECTIONS) == 0:
            self.jobs.append(self.thread.submit(self._inspect, epoch, model()))

    def on_end(self, results: Results) -> None:
        self.jobs.append(self.thread.submit(self._describe, results))

    def close(self) -> None:
        with self.files, self.thread, self.trace:
            for job in self.jobs:
                job.result()

    def _inspect(self, epoch: int, model: Predictor) -> None:
        (member,), schema = model.members, model.schema
        if epoch == 1:
            self.train.write_event(graph_def=summaries.graph(member).SerializeToString())
        sample = self.plan.rows[self.plan.splits.train(member.fold)].sample(min(SAMPLE_ROWS, model.rows_per_chunk))
        values = [scalar(*figure) for figure in health(model, sample).items()]
        values += [histogram(name, weights) for name, weights in member.weights.items()]
        if schema.has_pictures:
            # A binary model's one template is the positive class's.
            names = _drawable(schema.classes)[-model.head.width :] or ["output"]
            captions = [[name] for name in names[:MAX_TEMPLATES]] if len(member.kernels) == 1 else [[]] * MAX_UNITS
            units = views.weight_pictures(model, np.arange(min(len(captions), member.widths[1])))
            values.append(image("first_layer_weights", drawings.contact_sheet(units, captions[: len(units)])))
        self.train.write(epoch, values)

    def _describe(self, results: Results) -> None:
        """Show the finished model's mistakes and features: on the validation rows, or else on some training rows."""
        model, splits = results.model, self.plan.splits
        if outcomes := results.held_out.get("validation"):
            folder, rows = self.run / "validation", self.plan.rows[splits.validated]
        else:
            folder, rows = self.run / "train", self.plan.rows[splits.trained].sample(PROJECTED_ROWS)
            outcomes = model.outcomes(rows)
        summaries.write_final(folder, results.metrics["best_epoch"], _mistakes(model, rows, outcomes))
        if len(model.members[0].kernels) > 1:
            # Members' units have nothing in common, so the first one shows the rows that it never saw.
            own = rows[splits.folds[rows.index] == model.members[0].fold] or rows
            own = own.sample(min(PROJECTED_ROWS, model.rows_per_chunk))
            _project(folder, model, own, outcomes[np.searchsorted(rows.index, own.index)])


def _mistakes(model: Predictor, rows: Rows, outcomes: Outcomes) -> Iterator[Summary.Value]:
    schema, positions = model.schema, outcomes.worst(MAX_MISTAKES)
    worst, examples, header = outcomes[positions], rows.index[positions] + 1, ["example", "true", "predicted"]
    if not schema.classes:
        yield table("largest_errors", header, zip(examples, *views.answers(model, worst), strict=True))
        return
    shown, counts = views.confusion(outcomes, len(schema.classes), MAX_CLASSES)
    names, drawable = [schema.classes[index] for index in shown], _drawable(schema.classes)
    lines = [(name, *map(views.format_count, row)) for name, row in zip(names, counts, strict=True)]
    yield table("confusion_counts", ["true \\ predicted", *names], lines)
    yield image("confusion_matrix", drawings.heat_map(counts, [drawable[index] for index in shown]))
    # Of two classes, the confidence is the positive one's.
    sure = np.maximum(worst.confidence[:, 0], (1 - worst.confidence[:, 0]) * (model.head.width == 1))
    columns = (examples, *views.answers(model, worst), [f"{share:.1%}" for share in sure])
    yield table("confident_mistakes", [*header, "probability"], zip(*columns, strict=True))
    if schema.has_pictures and worst:
        pairs = zip(worst.targets, worst.predicted, strict=True)
        captions = [[f"true {drawable[true]}", f"said {drawable[said]}"] for true, said in pairs]
        yield image(
            "confident_mistakes_pictured", drawings.contact_sheet(views.row_pictures(rows[positions]), captions)
        )


def _project(folder: Path, model: Predictor, rows: Rows, outcomes: Outcomes) -> None:
    hidden = model.layers(model.members[0], model.prepare(rows))[-2]
    np.savetxt(folder / "activations.tsv", hidden, "%.3g", delimiter="\t")
    # The projector's reader knows no quoting, so a label must hold no tab or line break.
    pairs = [("label", "predicted"), *zip(*views.answers(model, outcomes), strict=True)]
    lines = ["\t".join(" ".join(label.split()) for label in pair) + "\n" for pair in pairs]
    # A class named by a folder may hold bytes that are no text.
    (folder / "labels.txt").write_text("".join(lines), "utf-8", "backslashreplace")
    (folder / "projector_config.pbtxt").write_text(PROJECTOR, "utf-8")


def _drawable(classes: tuple) -> list[str]:
    """Pillow's own font has little beyond ASCII, so any other class is drawn as its position."""
    return [str(label) if str(label).isascii() else f"#{index + 1}" for index, label in enumerate(classes)]
