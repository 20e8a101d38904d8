"""Progress and notes, which go to standard error so that standard output holds only results."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr
from contextvars import ContextVar

STDERR_DESCRIPTOR = 2

_quiet: ContextVar[bool] = ContextVar("quiet", default=False)
# This matches control codes other than tab and line feed, the bidirectional marks that reorder a line, and the
# surrogates that stand for undecodable bytes.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey rather than show."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def note(message: str) -> None:
    """Print a line to standard error, unless inside `quiet`."""
    if not _quiet.get():
        print(printable(message), file=sys.stderr, flush=True)


def is_quiet() -> bool:
    """Return whether notes are being dropped."""
    return _quiet.get()


def is_terminal() -> bool:
    """Return whether notes reach a terminal, where a progress bar can be drawn."""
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
def held_back(
    worth_showing: Callable[[str], str] = lambda text: "", descriptor: int = STDERR_DESCRIPTOR
) -> Iterator[None]:
    """Capture what native code, such as TensorFlow's C++, writes to a file descriptor inside the block.

    If the block fails, all of it is shown on standard error. Python's own `sys.stderr` is not captured, so the notes
    of other threads still appear.

    Args:
        worth_showing: Given the captured text, returns the part to show if the block succeeds. By default, none.
        descriptor: The file descriptor to capture.
    """
    with tempfile.TemporaryFile("w+", errors="replace") as log, ExitStack() as stack:
        original = os.dup(descriptor)
        if descriptor == STDERR_DESCRIPTOR and sys.stderr is sys.__stderr__:
            # Neither this stream nor its descriptor is closed, since a logging handler made in the block may keep it.
            encoding = getattr(sys.stderr, "encoding", None)
            stream = open(  # noqa: SIM115
                original, "w", buffering=1, encoding=encoding, errors="backslashreplace", closefd=False
            )
            stack.enter_context(redirect_stderr(stream))
        else:
            stack.callback(os.close, original)
        succeeded = False
        try:
            os.dup2(log.fileno(), descriptor)
            yield
            succeeded = True
        finally:
            sys.stdout.flush()
            os.dup2(original, descriptor)
            log.seek(0)
            captured = log.read()
            sys.stderr.write(worth_showing(captured) if succeeded else captured)


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Align cells in columns: the first to the left, the rest to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [row[0].ljust(widths[0])]
        cells += [cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True)]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)
