"""Progress and notes, which go to standard error so that standard output holds only results."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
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


def is_quiet() -> bool:
    return _quiet.get()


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
def held_back(worth_showing: Callable[[str], str] = lambda text: "", descriptor: int = 2) -> Iterator[None]:
    """Catch what C++ writes in the block, then show the part that is wanted, or after a failure all of it.

    Python's own standard error stays open meanwhile, for the notes of other threads.
    """
    with tempfile.TemporaryFile("w+", errors="replace") as log, ExitStack() as stack:
        original, failed = os.dup(descriptor), True
        if descriptor == 2 and sys.stderr is sys.__stderr__:
            stream = open(original, "w", 1, getattr(sys.stderr, "encoding", None), "backslashreplace", closefd=False)  # noqa: SIM115
            stack.enter_context(redirect_stderr(stream))
        else:
            stack.callback(os.close, original)
        try:
            os.dup2(log.fileno(), descriptor)
            yield
            failed = False
        finally:
            sys.stdout.flush()
            os.dup2(original, descriptor)
            log.seek(0)
            sys.stderr.write(log.read() if failed else worth_showing(log.read()))


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Align cells in columns: the first to the left, the rest to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )
