"""Decoded public data sets in the user's cache folder.

Each entry has a *seal*: a file, written last, that lists the sizes and times of the source's files and of the entry's
own. An entry whose seal is missing or no longer true is built again.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from kerasmlp.console import note

FORMAT_VERSION = 2


@contextmanager
def cached(source: Path, variant: str, build: Callable[[Path], None]) -> Iterator[Path]:
    """Yield a folder of decoded files, building them first if they or their source have changed.

    Args:
        source: The folder that the files are decoded from.
        variant: What else they depend on, such as the picture size.
        build: Writes the files into the empty folder that it is given.
    """
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kerasmlp"
    entry = root / hashlib.sha256(repr((str(source), variant, FORMAT_VERSION)).encode()).hexdigest()[:20]
    if not _make_writable_folder(root):
        note(f"Cannot write to {root}, so the data is decoded on every run. Set XDG_CACHE_HOME to keep it.")
        with tempfile.TemporaryDirectory() as scratch:
            build(Path(scratch))
            yield Path(scratch)
        return
    with FileLock(entry.with_suffix(".lock")):
        folder = entry / "arrays"
        seal = folder / "seal"
        if not (seal.is_file() and seal.read_bytes() == _seal(source, folder)):
            # The old files are deleted and not overwritten, since another run may have them mapped.
            shutil.rmtree(entry, ignore_errors=True)
            folder.mkdir(parents=True)
            build(folder)
            for path in folder.iterdir():
                with path.open("rb") as file:
                    os.fsync(file)  # The seal must not reach the disk ahead of what it vouches for.
            seal.write_bytes(_seal(source, folder))
        yield folder


def _make_writable_folder(folder: Path) -> bool:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


def _seal(source: Path, folder: Path) -> bytes:
    """List the files' sizes and times. The cached ones go by ctime, which no write can leave as it was."""
    given = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in source.rglob("*") if file.is_file()]
    built = [
        (file.name, file.stat().st_size, file.stat().st_ctime_ns) for file in folder.iterdir() if file.name != "seal"
    ]
    return repr((sorted(given), sorted(built))).encode()
