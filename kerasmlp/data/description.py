"""The last step in reading training pictures or arrays: adding to their schema what only the rows can tell."""

from dataclasses import replace

from kerasmlp.console import printable
from kerasmlp.data.pictures import strokes
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Strokes

STROKES_SAMPLE_ROWS = 128


def describe(train: Rows, test: Rows | None, origin: str) -> tuple[Rows, Rows | None]:
    """Return both sets of rows with the data summary, and the form of any strokes, in their schema.

    Args:
        train: The training source's rows.
        test: Its own test rows, if it has any.
        origin: What to call the source in the summary.
    """
    schema = train.schema
    count = len(train) + (len(test) if test else 0)
    shape = "x".join(map(str, schema.input_shape))
    examples = f"pictures of {shape}" if schema.source == "pictures" else f"rows of {shape} numbers"
    summary = (f"Read {count:,} {examples} from {printable(origin)}.", *schema.data_summary)
    schema = replace(schema, data_summary=summary, strokes=measure_strokes(train))
    return replace(train, schema=schema), replace(test, schema=schema) if test else None


def measure_strokes(rows: Rows) -> Strokes | None:
    """Return the form of the rows' strokes, if they are pictures of centred strokes on a plain ground."""
    if not rows.schema.has_pictures:
        return None
    return strokes.measure(rows.sample(STROKES_SAMPLE_ROWS).read_features())
