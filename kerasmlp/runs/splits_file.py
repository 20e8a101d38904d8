"""splits.npz: which rows a run trained, validated and tested on. It holds no row's values."""

import numpy as np

from kerasmlp.data.dataset import Dataset
from kerasmlp.data.earlier import Earlier
from kerasmlp.data.splits import TEST
from kerasmlp.predictor.ops import Arrays
from kerasmlp.predictor.schema import Schema


def splits_arrays(dataset: Dataset) -> Arrays:
    arrays = {"folds": dataset.splits.folds, "hashes": dataset.hashes, "source_rows": dataset.rows.read_source_rows()}
    for split, rows in (("validation", dataset.validation), ("test", dataset.test)):
        if (clusters := rows.read_clusters()) is not None:
            arrays[f"clusters/{split}"] = clusters
    if dataset.earlier:
        arrays |= {"earlier/hashes": dataset.earlier.hashes, "earlier/folds": dataset.earlier.folds}
    return arrays


def rows_used_by_ancestors(arrays: Arrays, schema: Schema) -> Earlier | None:
    """The rows that the runs behind --init_from trained or validated on."""
    if "earlier/hashes" not in arrays:
        return None
    return Earlier(schema, arrays["earlier/hashes"], arrays["earlier/folds"])


def rows_used(arrays: Arrays, schema: Schema) -> Earlier:
    """The rows that this run, or any that it started from, trained or validated on."""
    is_used = arrays["folds"] != TEST
    hashes, folds = arrays["hashes"][is_used], arrays["folds"][is_used]
    if ancestors := rows_used_by_ancestors(arrays, schema):
        hashes, folds = np.concatenate([hashes, ancestors.hashes]), np.concatenate([folds, ancestors.folds])
    hashes, first_places = np.unique(hashes, return_index=True)
    return Earlier(schema, hashes, folds[first_places])
