"""Progress and notes, which go to standard error so that standard output holds only results."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_quiet: ContextVar[bool] = ContextVar("quiet", default=False)
# Control codes but tab and line feed, marks that reorder a line, and the stand-ins for bytes that are no text.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey rather than show."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def note(message: str) -> None:
    if not _quiet.get():
        print(printable(message), file=sys.stderr, flush=True)


def is_terminal() -> bool:
    return not _quiet.get() and sys.stderr.isatty()


@contextmanager
def quiet(enabled: bool = True) -> Iterator[None]:
    """Drop notes inside the block."""
    token = _quiet.set(enabled)
    try:
        yield
    finally:
        _quiet.reset(token)


@contextmanager
def held_back(worth_showing: Callable[[str], str] = lambda text: "") -> Iterator[None]:
    """Catch what Python and C++ write in the block, then show the part that is wanted, or after a failure all of it."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        failed = True
        try:
            for descriptor in originals:
                os.dup2(log.fileno(), descriptor)
            yield
            failed = False
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            for descriptor, original in originals.items():
                os.dup2(original, descriptor)
                os.close(original)
            log.seek(0)
            sys.stderr.write(log.read() if failed else worth_showing(log.read()))


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Align cells in columns: the first to the left, the rest to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )
