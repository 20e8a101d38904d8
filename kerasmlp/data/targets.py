"""Inferring the task from the target's values, and turning those values into class indices or numbers."""

import re
from collections.abc import Mapping

import numpy as np

from kerasmlp.errors import UserError, suggest
from kerasmlp.predictor.labels import as_number, meaning, spelling
from kerasmlp.predictor.schema import Label, Task

MAX_CLASSES = 10_000
POSITIVE = re.compile(r"(y|yes|ja|oui|s[ií]|true|pos|positive|\+)$", re.IGNORECASE)
# Of two classes, one that starts so is the negative one, whatever the alphabet says.
NEGATIVE = re.compile(r"(no|not|non|none|nein|nee|nej|false|neg|negative|absent|normal)([\W_]|$)|-$", re.IGNORECASE)


def infer_task(values: np.ndarray, task: str, name: str, positive: str | None = None) -> tuple[Task, tuple[Label, ...]]:
    """Return the task, and the classes in the order of the outputs. Of two classes, the second is the positive one.

    `task` may name one, or be "classes" to rule out regression, or "auto".
    """
    labels, codes = _distinct(values, name)
    if len(labels) < 2:
        found = f"only one value, {labels[0]!r}" if labels else "no values"
        raise UserError(f"The target {name!r} has {found}, so there is nothing to learn.")
    if task == "regression" or (task == "auto" and _are_amounts(labels, np.bincount(codes))):
        if positive is not None:
            raise UserError(f"--positive needs two classes, but the target {name!r} is a quantity.")
        return "regression", ()
    if (task == "binary" or positive is not None) and len(labels) > 2:
        flag = "--task=binary" if positive is None else "--positive"
        raise UserError(f"{flag} needs two classes, but the target {name!r} has {len(labels):,}.")
    if len(labels) > MAX_CLASSES or len(labels) > max(20, 0.8 * len(values)):
        raise UserError(
            f"The target {name!r} has {len(labels):,} different values in {len(values):,} rows, too many to be classes "
            f"(the limit is {MAX_CLASSES:,}, and classes must repeat). Check --target, or use --task=regression."
        )
    if all(as_number(label) is not None for label in labels):
        classes = sorted(labels, key=lambda label: (as_number(label), str(label)))
    else:
        classes = sorted(labels, key=lambda label: (str(label).casefold(), str(label)))
    if len(classes) == 2 and (task != "multiclass" or positive is not None):
        rows = dict(zip(labels, np.bincount(codes).tolist(), strict=True))
        classes.sort(key=lambda label: (_sign(label, labels), -rows[label]))
        if positive is not None:
            if (index := _match([positive], tuple(classes))[0]) is None:
                raise UserError(f"--positive={positive} is not a class of {name!r}: {classes[0]} or {classes[1]}.")
            classes = [classes[1 - index], classes[index]]
    return "binary" if len(classes) == 2 and task != "multiclass" else "multiclass", tuple(classes)


def encode_targets(values: np.ndarray, task: Task, classes: tuple[Label, ...], name: str) -> np.ndarray:
    """Return int32 indices into `classes`, or float64 numbers for regression."""
    if task == "regression" and values.dtype.kind in "biuf":
        _require_finite(values, name)
        return values.astype(np.float64)
    labels, codes = _distinct(values, name)
    if task == "regression":
        for label in labels:
            if as_number(label) is None:
                raise UserError(f"Regression needs numbers, but the target {name!r} holds {label!r}.")
        return encode_targets(np.array([float(label) for label in labels])[codes], task, classes, name)
    indices = _match(labels, classes)
    if None in indices:
        unseen, known = str(labels[indices.index(None)]), [str(label) for label in classes]
        raise UserError(
            f"The target {name!r} holds {unseen!r}, which is not one of the {len(known):,} classes seen in training "
            f"({', '.join(known[:10])}{', ...' * (len(known) > 10)}).{suggest(unseen, known)}"
        )
    return np.array(indices, np.int32)[codes]


def are_padded_codes(counts: Mapping[str, int]) -> bool:
    """Whether texts with these counts of rows are codes such as 01067, and not numbers of which a few have a zero."""
    widths = {len(text) for text in counts if text.isdecimal()}
    padded = sum(count for text, count in counts.items() if re.fullmatch("0[0-9]+", text))
    if padded < 2 or any("." in text or "," in text for text in counts):
        return False
    return padded >= sum(counts.values()) * (0.05 if len(widths) == 1 else 0.2)


def _match(labels: list[Label], classes: tuple[Label, ...]) -> list[int | None]:
    exact = {spelling(label): index for index, label in enumerate(classes)}
    loose = {meaning(label): index for index, label in enumerate(classes)}
    return [exact.get(spelling(label), loose.get(meaning(label))) for label in labels]


def _sign(label: Label, pair: list[Label]) -> int:
    """Return 1 for a label that is positive by its meaning, -1 for a negative one, and else 0."""
    if {*map(meaning, pair)} in ({0, 1}, {-1, 1}):
        return int(meaning(label))
    return bool(POSITIVE.match(str(label))) - bool(NEGATIVE.match(str(label)))


def _distinct(values: np.ndarray, name: str) -> tuple[list[Label], np.ndarray]:
    """Return the different labels as Python values, and each row's index among them."""
    if values.dtype.kind in "biuf":
        _require_finite(values, name)
        numbers, codes = np.unique(values, return_inverse=True)
        return numbers.tolist(), codes
    rows = (values.astype(str) if values.dtype.kind in "SM" else values).tolist()
    labels: list[Label] = []
    by_spelling: dict[str, int] = {}
    index = {}
    for value in dict.fromkeys(rows):
        label = value.item() if isinstance(value, np.generic) else value
        if not isinstance(label, Label) or label != label or label == "":
            raise UserError(
                f"The target {name!r} holds {label!r}; every example needs a number or a text as its label."
            )
        index[value] = by_spelling.setdefault(spelling(label), len(labels))
        if index[value] == len(labels):
            labels.append(label)
        elif label == spelling(label):
            labels[index[value]] = label
    return labels, np.fromiter(map(index.__getitem__, rows), np.intp, len(rows))


def _require_finite(values: np.ndarray, name: str) -> None:
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        raise UserError(f"The target {name!r} is {values[bad[0]]} at index {bad[0]}; it must be a finite number.")


def _are_amounts(labels: list[Label], counts: np.ndarray) -> bool:
    """Tell quantities from class codes, which are whole, and are few and scattered or else count up from near 0."""
    texts = {label: int(count) for label, count in zip(labels, counts, strict=True) if isinstance(label, str)}
    if len(labels) == 2 or any(as_number(text) is None for text in texts) or are_padded_codes(texts):
        return False
    numbers = np.array([float(label) for label in labels])
    counts, numbers = counts[np.argsort(numbers)], np.sort(numbers)
    if (numbers != np.round(numbers)).any() or counts.max() == 1:
        return True
    if numbers[0] not in (-1, 0, 1):
        # 200, 404 and 500 are codes; 10, 20 and 30, or 3 to 9, are a scale.
        is_scattered = numbers[0] >= 10 and np.ptp(numbers) >= 3 * len(numbers) and np.ptp(np.diff(numbers)) > 0
        return not (is_scattered and len(numbers) <= min(12, counts.sum() / 5))
    if numbers.max() > 10:
        return bool(np.ptp(numbers) >= len(numbers) or counts.min() < max(3, counts.max() / 10))
    # Counts of things, unlike codes, thin out steadily towards their largest value.
    tail = counts[counts.argmax() :]
    return bool(len(tail) >= 5 and (np.diff(tail) <= 2).all() and tail[-2] * 10 < tail[0])
