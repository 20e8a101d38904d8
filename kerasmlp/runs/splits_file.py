"""splits.npz: which rows a run trained, validated and tested on. It holds no row's values."""

import numpy as np

from kerasmlp.data.dataset import Dataset, Findings
from kerasmlp.data.splits import Pieces, Splits
from kerasmlp.data.structure import Structure
from kerasmlp.data.trained_on import KnownFolds, TrainedOn
from kerasmlp.predictor.ops import Arrays
from kerasmlp.runs.records import as_array, from_array, prefixed, same_names, to_fields, to_record, under

KNOWN_KEYS = same_names("hashes", "folds")
PIECES_KEYS = same_names("rows", "shares")


def splits_arrays(dataset: Dataset) -> Arrays:
    splits, findings = dataset.splits, dataset.findings
    arrays = {"folds": splits.folds, "hashes": dataset.hashes, "source_rows": dataset.rows.read_source_rows()}
    if (group_hashes := dataset.rows.read_group_hashes()) is not None:
        arrays["group_hashes"] = group_hashes
    if splits.pieces:
        arrays |= prefixed("pieces", to_record(splits.pieces, PIECES_KEYS))
    for split, rows in (("validation", dataset.validation), ("test", dataset.test_to_score.rows)):
        if (clusters := rows.read_clusters()) is not None:
            arrays[f"clusters/{split}"] = clusters
    if len(findings.ancestors.rows.hashes):
        arrays |= prefixed("earlier", to_record(findings.ancestors.rows, KNOWN_KEYS))
        arrays |= prefixed("earlier_groups", to_record(findings.ancestors.groups, KNOWN_KEYS))
    arrays |= {f"structure/{index}": structure.ranks for index, structure in enumerate(findings.structures)}
    record = {
        "validation_data_rows": dataset.validation_data_rows,
        "is_validation_trained_on": splits.is_validation_trained_on,
        "chance_of_repeat": findings.chance_of_repeat,
        "earlier_chance_of_repeat": findings.ancestors.chance_of_repeat,
        "structures": [[structure.column, structure.by] for structure in findings.structures],
        "loss": findings.loss,
    }
    return arrays | {"record": as_array(record)}


def splits_from(arrays: Arrays) -> Splits:
    pieces = to_fields(under("pieces", arrays), PIECES_KEYS)
    is_validation_trained_on = from_array(arrays["record"])["is_validation_trained_on"]
    return Splits(arrays["folds"], Pieces(**pieces) if pieces else None, is_validation_trained_on)


def findings_from(arrays: Arrays) -> Findings:
    record = from_array(arrays["record"])
    rows, groups = (KnownFolds(**to_fields(under(key, arrays), KNOWN_KEYS)) for key in ("earlier", "earlier_groups"))
    structures = [
        Structure(column, by, arrays[f"structure/{index}"]) for index, (column, by) in enumerate(record["structures"])
    ]
    ancestors = TrainedOn(rows, groups, record["earlier_chance_of_repeat"])
    return Findings(ancestors, record["chance_of_repeat"], structures, record["loss"])


def trained_on_from(arrays: Arrays, is_refitted: bool) -> TrainedOn:
    """What the saved model has learned from. If it `is_refitted`, that includes its own test rows."""
    splits, findings, group_hashes = splits_from(arrays), findings_from(arrays), arrays.get("group_hashes")
    if is_refitted:
        splits = splits.for_refit(group_hashes)
    source = np.arange(len(splits.folds) - from_array(arrays["record"])["validation_data_rows"])
    return findings.ancestors.followed_by(
        splits.folds[source],
        arrays["hashes"][source],
        None if group_hashes is None else group_hashes[source],
        findings.chance_of_repeat,
    )
