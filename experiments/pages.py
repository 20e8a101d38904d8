"""How an experiment's results reach the docs."""

import re
import statistics
from collections.abc import Sequence
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
IMAGES = DOCS / "images"


def publish(page: str, name: str, text: str) -> None:
    """Print `text`, and put it between the page's markers <!-- name --> and <!-- /name -->."""
    print(text, end="\n\n", flush=True)
    before, _, after = re.split(f"<!-- /?{name} -->", (DOCS / page).read_text(encoding="utf-8"))
    (DOCS / page).write_text(f"{before}<!-- {name} -->\n{text}\n<!-- /{name} -->{after}", encoding="utf-8")


def markdown(rows: Sequence[Sequence[str]]) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def spread(values: Sequence[float], form: str = ".2f") -> str:
    """The mean, and the standard deviation where there are several values."""
    mean = format(statistics.mean(values), form)
    return f"{mean} ± {statistics.stdev(values):{form}}" if len(values) > 1 else mean
