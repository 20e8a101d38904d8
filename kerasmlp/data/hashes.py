"""A number for each row that is the same in any file, to find duplicates and rows that a run has trained on."""

import zlib

import numpy as np

from kerasmlp.predictor.rows import Rows

ODD = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(rows: Rows) -> np.ndarray:
    """64 bits from each row's features and target."""
    codes = {
        position: np.array([zlib.crc32(text.encode(errors="replace")) for text in texts], np.float64)
        for position, texts in rows.texts.items()
    }
    hashes = [np.zeros(0, np.uint64)]
    for chunk in rows.chunks(max(1, 2**18 // rows.row_bytes)):
        values = chunk.read_features()
        if rows.schema.source == "sparse":
            entries = _mix(_mix(values.indices.astype(np.uint64) + ODD) ^ _bits(values.data))
            hashes.append(np.diff(np.append(np.uint64(0), np.cumsum(entries))[values.indptr]))
            continue
        values = values.reshape(len(values), -1)
        if values.dtype == np.uint8:
            words = np.pad(values, [(0, 0), (0, -values.shape[1] % 8)]).view(np.uint64)
        else:
            values = values.astype(np.float64)
            for position, by_text in codes.items():
                values[:, position] = by_text[values[:, position].astype(np.intp)]
            words = _bits(values)
        hashes.append(_mix(words + np.arange(words.shape[1], dtype=np.uint64) * ODD).sum(axis=1))
    return _mix(np.concatenate(hashes) ^ _mix(_bits(rows.read_targets())))


def _bits(numbers: np.ndarray) -> np.ndarray:
    """Equal numbers get equal bits, though -0 and each NaN have their own."""
    return np.where(numbers == numbers, numbers.astype(np.float64) + 0.0, np.nan).view(np.uint64)


def _mix(words: np.ndarray) -> np.ndarray:
    words = (words ^ (words >> np.uint64(32))) * ODD
    words = (words ^ (words >> np.uint64(29))) * ODD
    return words ^ (words >> np.uint64(32))
