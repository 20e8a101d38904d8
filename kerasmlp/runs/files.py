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
    """Like `atomic`, for a path that the user chose, where a file of their own may be.

    Links are followed, missing folders are made, and a replaced file keeps its permissions.

    Args:
        path: The file or folder to write.
        is_ours: Says whether an existing file is an earlier output. Only such a file, or an empty one, is replaced.

    Raises:
        UserError: If something else is at `path`, or if writing fails.
    """
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not _is_replaceable(target, is_ours):
            raise UserError(
                f"{path} exists, and is not an earlier output of this command as it was written. "
                "Choose another --output, or delete it first."
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic(target) as draft:
            yield draft
            if target.exists():
                _copy_permissions(target.stat(), draft)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from None


def _is_replaceable(path: Path, is_ours: Callable[[Path], bool]) -> bool:
    if not path.is_file():
        return False
    return path.stat().st_size == 0 or is_ours(path)


def _copy_permissions(replaced: os.stat_result, draft: Path) -> None:
    mode = stat.S_IMODE(replaced.st_mode)
    if replaced.st_gid != draft.stat().st_gid:
        try:
            os.chown(draft, uid=-1, gid=replaced.st_gid)
        except PermissionError:
            # The draft stays in another group, which must not get the rights of the replaced file's group.
            mode &= ~stat.S_IRWXG
    draft.chmod(mode)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 text file atomically."""
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")
