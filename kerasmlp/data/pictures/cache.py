"""Arrays on disk: public sets in the user's cache folder, checked before each use."""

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
    """Yield a folder of the files that `build` writes, built again if they or the files under `source` changed."""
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
            # New files, never rewritten ones: another run may have the old ones mapped.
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
    """Sum up the files by their sizes and times. No write to a cached file can leave its ctime as it was."""
    given = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in source.rglob("*") if file.is_file()]
    built = [
        (file.name, file.stat().st_size, file.stat().st_ctime_ns) for file in folder.iterdir() if file.name != "seal"
    ]
    return repr((sorted(given), sorted(built))).encode()
