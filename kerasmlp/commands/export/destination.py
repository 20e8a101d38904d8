"""Where an export goes: never over anything but an earlier export."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kerasmlp.errors import UserError
from kerasmlp.runs import files


def next_version(output: Path) -> Path:
    """The folder for a SavedModel, beside its earlier versions."""
    if output.is_file():
        raise UserError(f"--output={output} is a file, and a SavedModel needs a folder for its versions.")
    folders = [entry for entry in output.glob("[!.]*") if entry.is_dir()]
    # A new folder among a data set's would become a class.
    if any(any(folder.iterdir()) and not (folder / "saved_model.pb").exists() for folder in folders):
        raise UserError(f"--output={output} holds folders that are not versions of a SavedModel. Name a new folder.")
    return output / str(1 + max((int(folder.name) for folder in folders if folder.name.isdecimal()), default=0))


@contextmanager
def drafted(path: Path, is_ours: Callable[[Path], bool]) -> Iterator[Path]:
    """Yield a draft of `path`. The folders above it that are missing also appear only on success."""

    def is_known(file: Path) -> bool:
        # A format's parser may fail in any way on a file of another format.
        with suppress(Exception):
            return is_ours(file)
        return False

    top = next(place for place in (path, *path.parents) if place.parent.exists())
    with files.replacing(top, is_known) as draft_top:
        draft = draft_top / path.relative_to(top)
        draft.parent.mkdir(parents=True, exist_ok=True)
        yield draft
