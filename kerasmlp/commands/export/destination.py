"""Where an export goes: never over anything but an earlier export."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kerasmlp.runs import files
from kerasmlp.errors import UserError

SUFFIXES = {"litert": (".tflite", ".litert"), "onnx": (".onnx",)}


def choose(output: Path, format: str) -> Path:
    """The file to write, or the folder of a SavedModel's next version."""
    if format != "saved_model":
        if output.exists() and not (output.is_file() and output.suffix in SUFFIXES[format]):
            raise UserError(f"--output={output} exists and is not a {SUFFIXES[format][0]} file. Name a new file.")
        return output
    if output.is_file():
        raise UserError(f"--output={output} is a file, and a SavedModel needs a folder for its versions.")
    folders = [entry for entry in output.glob("[!.]*") if entry.is_dir()]
    # A new folder among a data set's would become a class.
    if any(any(folder.iterdir()) and not (folder / "saved_model.pb").exists() for folder in folders):
        raise UserError(f"--output={output} holds folders that are not versions of a SavedModel. Name a new folder.")
    return output / str(1 + max((int(folder.name) for folder in folders if folder.name.isdecimal()), default=0))


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Yield a draft of `path`. The folders above it that are missing also appear only on success."""
    path = path.resolve()
    top = next(place for place in (path, *path.parents) if place.parent.exists())
    if not top.parent.is_dir():
        raise UserError(f"{top.parent} is a file, not a folder. Choose another --output.")
    with files.atomic(top) as draft_top:
        draft = draft_top / path.relative_to(top)
        draft.parent.mkdir(parents=True, exist_ok=True)
        yield draft
