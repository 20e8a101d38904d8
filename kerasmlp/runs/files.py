"""Writing files so that a crash leaves the old contents or the new, never a mixture."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DRAFT_PREFIX = ".draft-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a draft path of the same name, and move the file or folder made there to `path` on success."""
    with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=path.parent) as folder:
        draft = Path(folder) / path.name
        yield draft
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file)
        draft.replace(path)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")
