"""A number for each row that is the same in any file, to find duplicates and rows that a run has trained on.

Runs store these numbers, so the arithmetic must never change.
"""

import hashlib
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from kerasmlp.predictor.labels import spelling
from kerasmlp.predictor.rows import Rows

# 2^64 over the golden ratio: an odd number whose multiples spread evenly over all 64 bits.
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# Chunks of this size stay in the processor's cache.
CHUNK_BYTES = 2**18


def row_hashes(rows: Rows) -> np.ndarray:
    """Return uint64 of shape (rows,), made from each row's features and target."""
    return mix(feature_hashes(rows) ^ mix(_bits(rows.read_targets())))


def label_hashes(labels: Sequence[str]) -> np.ndarray:
    """Return uint64 of shape (labels,). A spreadsheet's changes of letter case and leading zeros do not count."""
    texts = (spelling(label).casefold().lstrip("0").encode(errors="replace") for label in labels)
    return np.frombuffer(b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts), "<u8")


def feature_hashes(rows: Rows) -> np.ndarray:
    """Return uint64 of shape (rows,), made from each row's features alone."""
    # A text's code depends on the other texts in its file, so the text's checksum is hashed in its place.
    text_checksums = {
        position: np.array([zlib.crc32(text.encode(errors="replace")) for text in texts], np.float64)
        for position, texts in rows.texts.items()
    }
    hashes = [np.zeros(0, np.uint64)]
    for chunk in rows.chunks(max(1, CHUNK_BYTES // rows.row_bytes)):
        values = chunk.read_features()
        hashes.append(_hash_sparse(values) if rows.schema.source == "sparse" else _hash_dense(values, text_checksums))
    return np.concatenate(hashes)


def look_up(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray, default: int) -> np.ndarray:
    """For each `wanted` hash, the value of the first of the `keys` that equals it, or else the `default`."""
    keys, first_places = np.unique(keys, return_index=True)
    if not len(keys):
        return np.full(len(wanted), default, values.dtype)
    nearest = np.searchsorted(keys, wanted) % len(keys)
    return np.where(keys[nearest] == wanted, values[first_places[nearest]], default)


def _hash_sparse(matrix: Any) -> np.ndarray:
    entries = mix(mix(matrix.indices.astype(np.uint64) + MULTIPLIER) ^ _bits(matrix.data))
    running_sums = np.append(np.uint64(0), np.cumsum(entries))
    return np.diff(running_sums[matrix.indptr])


def _hash_dense(values: np.ndarray, text_checksums: dict[int, np.ndarray]) -> np.ndarray:
    values = values.reshape(len(values), -1)
    if values.dtype == np.uint8:
        # Eight pixels make one word.
        words = np.pad(values, [(0, 0), (0, -values.shape[1] % 8)]).view(np.uint64)
    else:
        values = values.astype(np.float64)
        for position, checksums in text_checksums.items():
            values[:, position] = checksums[values[:, position].astype(np.intp)]
        words = _bits(values)
    column_salts = np.arange(words.shape[1], dtype=np.uint64) * MULTIPLIER
    return mix(words + column_salts).sum(axis=1)


def _bits(numbers: np.ndarray) -> np.ndarray:
    """View numbers as uint64, after turning -0 into 0 and every NaN into the same NaN."""
    return np.where(np.isnan(numbers), np.nan, numbers.astype(np.float64) + 0.0).view(np.uint64)


def mix(words: np.ndarray) -> np.ndarray:
    """Scramble each word, so that every bit of it affects every bit of the result."""
    words = (words ^ (words >> np.uint64(32))) * MULTIPLIER
    words = (words ^ (words >> np.uint64(29))) * MULTIPLIER
    return words ^ (words >> np.uint64(32))
