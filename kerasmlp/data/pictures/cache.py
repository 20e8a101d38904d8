"""Arrays on disk: public sets in the user's cache folder, checked before each use."""

import hashlib
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from kerasmlp.console import note

FORMAT_VERSION = 1
BLOCK_BYTES = 2**20


@contextmanager
def cached(source: Path, variant: str, build: Callable[[Path], None]) -> Iterator[Path]:
    """Yield a folder of the files that `build` writes, built again if they or the files under `source` changed."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kerasmlp"
    entry = root / hashlib.sha256(repr((str(source), variant)).encode()).hexdigest()[:20]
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
            seal.write_bytes(_seal(source, folder))
        yield folder


def _make_writable_folder(folder: Path) -> bool:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


def _seal(source: Path, folder: Path) -> bytes:
    """Sum up the cached files by their contents, and the source's by their sizes and times."""
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in source.rglob("*") if file.is_file()]
    checksum = 0
    for path in sorted(set(folder.iterdir()) - {folder / "seal"}):
        with path.open("rb") as file:
            while block := file.read(BLOCK_BYTES):
                checksum = zlib.crc32(block, checksum)
    return repr((FORMAT_VERSION, checksum, sorted(stamps))).encode()
