"""Writing files so that a crash leaves the old contents or the new, never a mixture."""

import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kerasmlp.errors import UserError

DRAFT_PREFIX = ".draft-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a draft path of the same name, and move the file or folder made there to `path` on success.

    The draft is in a folder that only its owner can enter.
    """
    with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=path.parent) as folder:
        draft = Path(folder) / path.name
        yield draft
        if draft.is_file():
            with draft.open("rb") as file:
                os.fsync(file)
        draft.replace(path)


@contextmanager
def replacing(path: Path, is_ours: Callable[[Path], bool]) -> Iterator[Path]:
    """`atomic` for a path that the user chose. Only an empty file, or one that `is_ours` knows, is replaced."""
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not (target.is_file() and (not target.stat().st_size or is_ours(target))):
            raise UserError(
                f"{path} exists, and is not an earlier output of this command as it was written. "
                "Choose another --output, or delete it first."
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic(target) as draft:
            yield draft
            if target.exists():
                _copy_access(target.stat(), draft)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from None


def _copy_access(old: os.stat_result, draft: Path) -> None:
    mode = stat.S_IMODE(old.st_mode)
    if old.st_gid != draft.stat().st_gid:
        try:
            os.chown(draft, -1, old.st_gid)
        except PermissionError:
            mode &= ~stat.S_IRWXG  # These rights were meant for another group.
    draft.chmod(mode)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")
