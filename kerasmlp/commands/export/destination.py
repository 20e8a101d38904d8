"""Where an export goes: never over anything but an earlier export."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kerasmlp.errors import UserError
from kerasmlp.runs import files


def next_version(output: Path) -> Path:
    """Return the folder for a new SavedModel: `output/1`, or the number after the highest that is there."""
    if output.is_file():
        raise UserError(f"--output={output} is a file, and a SavedModel needs a folder for its versions.")
    folders = [entry for entry in output.glob("[!.]*") if entry.is_dir()]
    for folder in folders:
        is_empty = not any(folder.iterdir())
        # If `output` were a data set of pictures, a new folder in it would become a class.
        if not is_empty and not (folder / "saved_model.pb").exists():
            raise UserError(
                f"--output={output} holds folders that are not versions of a SavedModel. Name a new folder."
            )
    versions = [int(folder.name) for folder in folders if folder.name.isdecimal()]
    return output / str(max(versions, default=0) + 1)


@contextmanager
def drafted(path: Path, is_ours: Callable[[Path], bool]) -> Iterator[Path]:
    """Yield a draft path, and move what is written there to `path` if the block succeeds.

    Any missing folders above `path` also appear only on success.

    Args:
        path: The file or folder to write.
        is_ours: Says whether an existing file is an earlier export, which may be replaced.
    """

    def is_earlier_export(file: Path) -> bool:
        try:
            return is_ours(file)
        except Exception:
            # A format's parser may fail in any way on a file of another format.
            return False

    # This is the outermost missing folder, or `path` itself if no folder above it is missing.
    root = next(candidate for candidate in (path, *path.parents) if candidate.parent.exists())
    with files.replacing(root, is_earlier_export) as draft_root:
        draft = draft_root / path.relative_to(root)
        draft.parent.mkdir(parents=True, exist_ok=True)
        yield draft
