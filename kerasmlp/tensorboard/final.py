"""What TensorBoard shows of the finished model: its mistakes, and its last hidden layer in the projector."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kerasmlp.network.data import TrainingData
from kerasmlp.predictor import views
from kerasmlp.predictor.predictor import Predictor
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.scores import Outcomes
from kerasmlp.runs.results import Results
from kerasmlp.tensorboard import drawings, summaries
from kerasmlp.tensorboard.summaries import Summary, image, table

PROJECTED_ROWS = 500
MAX_CLASSES = 20
MAX_MISTAKES = 18
# The paths are relative, so the run can move. Labels go in a .txt file, which no spreadsheet takes for its own.
PROJECTOR = 'embeddings { tensor_name: "last_hidden_layer" tensor_path: "activations.tsv" metadata_path: "labels.txt" }'


def write_final(run: Path, data: TrainingData, results: Results) -> None:
    """Describe the model on the validation rows, or else on some training rows."""
    predictor, splits = results.predictor, data.splits
    if outcomes := results.held_out.get("validation"):
        folder, rows = run / "validation", data.rows[splits.validated]
    else:
        folder, rows = run / "train", data.rows[splits.trained].sample(PROJECTED_ROWS)
        outcomes = predictor.outcomes(rows)
    summaries.write_final(folder, results.metrics["best_epoch"], _mistakes(predictor, rows, outcomes))
    member = predictor.members[0]
    if len(member.kernels) > 1:
        # Members' units have nothing in common, so one member shows the rows that it never saw.
        own_rows = rows[splits.folds[rows.index] == member.fold] or rows
        own_rows = own_rows.sample(min(PROJECTED_ROWS, predictor.rows_per_chunk))
        _project(folder, predictor, own_rows, outcomes[np.searchsorted(rows.index, own_rows.index)])


def _mistakes(predictor: Predictor, rows: Rows, outcomes: Outcomes) -> Iterator[Summary.Value]:
    schema = predictor.schema
    positions = outcomes.worst(MAX_MISTAKES)
    worst = outcomes[positions]
    examples = rows.index[positions] + 1
    header = ["example", "true", "predicted"]
    if not schema.classes:
        yield table("largest_errors", header, zip(examples, *views.answers(predictor, worst), strict=True))
        return
    shown, counts = views.confusion(outcomes, len(schema.classes), MAX_CLASSES)
    names, drawable = [schema.classes[index] for index in shown], drawable_names(schema.classes)
    lines = [(name, *map(views.format_count, row)) for name, row in zip(names, counts, strict=True)]
    yield table("confusion_counts", ["true \\ predicted", *names], lines)
    yield image("confusion_matrix", drawings.heat_map(counts, [drawable[index] for index in shown]))
    confidence = worst.confidence[:, 0]
    if predictor.head.width == 1:
        # Of two classes, the stored confidence is the positive one's, whichever was predicted.
        confidence = np.maximum(confidence, 1 - confidence)
    columns = (examples, *views.answers(predictor, worst), [f"{share:.1%}" for share in confidence])
    yield table("confident_mistakes", [*header, "probability"], zip(*columns, strict=True))
    if schema.has_pictures and worst:
        pairs = zip(worst.targets, worst.predicted, strict=True)
        captions = [[f"true {drawable[true]}", f"said {drawable[said]}"] for true, said in pairs]
        yield image(
            "confident_mistakes_pictured", drawings.contact_sheet(views.row_pictures(rows[positions]), captions)
        )


def _project(folder: Path, predictor: Predictor, rows: Rows, outcomes: Outcomes) -> None:
    hidden = predictor.layer_outputs(predictor.members[0], predictor.prepare(rows))[-2]
    np.savetxt(folder / "activations.tsv", hidden, "%.3g", delimiter="\t")
    # The projector's reader knows no quoting, so a label must hold no tab or line break.
    pairs = [("label", "predicted"), *zip(*views.answers(predictor, outcomes), strict=True)]
    lines = ["\t".join(" ".join(label.split()) for label in pair) + "\n" for pair in pairs]
    # A class named by a folder may hold bytes that are no text.
    (folder / "labels.txt").write_text("".join(lines), "utf-8", "backslashreplace")
    (folder / "projector_config.pbtxt").write_text(PROJECTOR, "utf-8")


def drawable_names(classes: tuple) -> list[str]:
    """Pillow's own font has little beyond ASCII, so any other class is drawn as its position."""
    return [str(label) if str(label).isascii() else f"#{index + 1}" for index, label in enumerate(classes)]
