"""Inferring the task from the target's values, and turning those values into class indices or numbers."""

import re
from collections.abc import Mapping

import numpy as np

from kerasmlp.errors import UserError, suggest
from kerasmlp.predictor.labels import as_number, meaning, spelling
from kerasmlp.predictor.schema import Label, Task

MAX_CLASSES = 10_000
# Above this many classes, there may be at most `MAX_CLASSES_PER_ROW` for each row.
MAX_UNREPEATED_CLASSES = 20
MAX_CLASSES_PER_ROW = 0.8
MAX_CLASSES_IN_MESSAGE = 10
MAX_RARE_COUNT_SHARE = 0.02
# Of two classes, one that is written so is the positive or the negative one, whichever is rarer.
POSITIVE = re.compile(r"(y|yes|ja|oui|s[ií]|true|pos|positive|\+)$", re.IGNORECASE)
NEGATIVE = re.compile(r"(no|not|non|none|nein|nee|nej|false|neg|negative|absent|normal)([\W_]|$)|-$", re.IGNORECASE)


def infer_task(values: np.ndarray, task: str, name: str, positive: str | None = None) -> tuple[Task, tuple[Label, ...]]:
    """Decide between regression and classification, and put the classes in order.

    Args:
        values: The target of each row, of shape (rows,).
        task: A `Task` to check the values against, "classes" to rule out only regression, or "auto".
        name: What to call the target in messages.
        positive: The class that the user named with --positive.

    Returns:
        The task, and the classes in the order of the model's outputs. Of two classes, the second is the positive one.
    """
    labels, codes = _distinct_labels(values, name)
    if len(labels) < 2:
        found = f"only one value, {labels[0]!r}" if labels else "no values"
        raise UserError(f"The target {name!r} has {found}, so there is nothing to learn.")
    counts = np.bincount(codes)
    if task == "regression" or (task == "auto" and _are_quantities(labels, counts)):
        if positive is not None:
            raise UserError(f"--positive needs two classes, but the target {name!r} is a quantity.")
        return "regression", ()

    if (task == "binary" or positive is not None) and len(labels) > 2:
        flag = "--task=binary" if positive is None else "--positive"
        raise UserError(f"{flag} needs two classes, but the target {name!r} has {len(labels):,}.")
    if len(labels) > MAX_CLASSES or len(labels) > max(MAX_UNREPEATED_CLASSES, MAX_CLASSES_PER_ROW * len(values)):
        raise UserError(
            f"The target {name!r} has {len(labels):,} different values in {len(values):,} rows, too many to be classes "
            f"(the limit is {MAX_CLASSES:,}, and classes must repeat). Check --target, or use --task=regression."
        )
    classes = _sorted_labels(labels)
    is_binary = len(classes) == 2 and task != "multiclass"
    if is_binary or positive is not None:
        rows_by_label = dict(zip(labels, counts.tolist(), strict=True))
        classes = _positive_last(classes, rows_by_label, positive, name)
    return "binary" if is_binary else "multiclass", tuple(classes)


def encode_targets(values: np.ndarray, task: Task, classes: tuple[Label, ...], name: str) -> np.ndarray:
    """Turn labels into what a model trains on.

    Args:
        values: The target of each row, of shape (rows,).
        task: The model's task.
        classes: The model's classes. Any other label is refused.
        name: What to call the target in messages.

    Returns:
        int32 indices into `classes`, or float64 numbers for regression, of shape (rows,).
    """
    if task == "regression":
        return _as_numbers(values, name)
    labels, codes = _distinct_labels(values, name)
    indices = _class_indices(labels, classes)
    if None in indices:
        unseen = str(labels[indices.index(None)])
        known = [str(label) for label in classes]
        shown = ", ".join(known[:MAX_CLASSES_IN_MESSAGE])
        if len(known) > MAX_CLASSES_IN_MESSAGE:
            shown += ", ..."
        raise UserError(
            f"The target {name!r} holds {unseen!r}, which is not one of the {len(known):,} classes seen in training "
            f"({shown}).{suggest(unseen, known)}"
        )
    return np.array(indices, np.int32)[codes]


def are_padded_codes(counts: Mapping[str, int]) -> bool:
    """Whether texts are codes such as 01067, and not numbers of which a few were typed with a leading zero.

    Args:
        counts: The number of rows that hold each text.
    """
    padded_rows = sum(count for text, count in counts.items() if re.fullmatch("0[0-9]+", text))
    if padded_rows < 2 or any("." in text or "," in text for text in counts):
        return False
    # Codes tend to have one width, so texts that do need less further evidence.
    widths = {len(text) for text in counts if text.isdecimal()}
    min_share = 0.05 if len(widths) == 1 else 0.2
    return padded_rows >= sum(counts.values()) * min_share


def _as_numbers(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        labels, codes = _distinct_labels(values, name)
        for label in labels:
            if as_number(label) is None:
                raise UserError(f"Regression needs numbers, but the target {name!r} holds {label!r}.")
        values = np.array([float(label) for label in labels])[codes]
    _require_finite(values, name)
    return values.astype(np.float64)


def _sorted_labels(labels: list[Label]) -> list[Label]:
    if all(as_number(label) is not None for label in labels):
        return sorted(labels, key=lambda label: (as_number(label), str(label)))
    return sorted(labels, key=lambda label: (str(label).casefold(), str(label)))


def _positive_last(pair: list[Label], rows_by_label: dict[Label, int], positive: str | None, name: str) -> list[Label]:
    """Order two classes. The positive one is that named by the user, else that which means yes, else the rarer."""
    pair = sorted(pair, key=lambda label: (_polarity(label, pair), -rows_by_label[label]))
    if positive is None:
        return pair
    [index] = _class_indices([positive], tuple(pair))
    if index is None:
        raise UserError(f"--positive={positive} is not a class of {name!r}: {pair[0]} or {pair[1]}.")
    return pair if index == 1 else pair[::-1]


def _polarity(label: Label, pair: list[Label]) -> int:
    """Return 1 for a label that is positive by its meaning, -1 for a negative one, and else 0."""
    if set(map(meaning, pair)) in ({0, 1}, {-1, 1}):
        return int(meaning(label))
    if POSITIVE.match(str(label)):
        return 1
    return -1 if NEGATIVE.match(str(label)) else 0


def _class_indices(labels: list[Label], classes: tuple[Label, ...]) -> list[int | None]:
    """Find each label among the classes by its spelling, or else by its meaning. None stands for no match."""
    by_spelling = {spelling(label): index for index, label in enumerate(classes)}
    by_meaning = {meaning(label): index for index, label in enumerate(classes)}
    return [by_spelling.get(spelling(label), by_meaning.get(meaning(label))) for label in labels]


def _distinct_labels(values: np.ndarray, name: str) -> tuple[list[Label], np.ndarray]:
    """Return the different labels as Python values, and each row's index among them."""
    if values.dtype.kind in "biuf":
        _require_finite(values, name)
        numbers, codes = np.unique(values, return_inverse=True)
        return numbers.tolist(), codes
    row_values = (values.astype(str) if values.dtype.kind in "SM" else values).tolist()
    labels: list[Label] = []
    code_by_spelling: dict[str, int] = {}
    code_by_value = {}
    for value in dict.fromkeys(row_values):
        label = value.item() if isinstance(value, np.generic) else value
        # Only NaN differs from itself.
        if not isinstance(label, Label) or label != label or label == "":
            raise UserError(
                f"The target {name!r} holds {label!r}; every example needs a number or a text as its label."
            )
        code = code_by_spelling.setdefault(spelling(label), len(labels))
        code_by_value[value] = code
        if code == len(labels):
            labels.append(label)
        elif label == spelling(label):
            # Of several ways to write one class, such as 1.0 and 1, the plainest becomes its name.
            labels[code] = label
    return labels, np.fromiter(map(code_by_value.__getitem__, row_values), np.intp, len(row_values))


def _require_finite(values: np.ndarray, name: str) -> None:
    bad = np.flatnonzero(~np.isfinite(values))
    if len(bad):
        raise UserError(f"The target {name!r} is {values[bad[0]]} at index {bad[0]}; it must be a finite number.")


def _are_quantities(labels: list[Label], counts: np.ndarray) -> bool:
    """Tell quantities from class codes, which are whole, and are few and scattered or else count up from near 0."""
    texts = {label: int(count) for label, count in zip(labels, counts, strict=True) if isinstance(label, str)}
    if len(labels) == 2 or any(as_number(text) is None for text in texts) or are_padded_codes(texts):
        return False
    numbers = np.array([float(label) for label in labels])
    order = np.argsort(numbers)
    numbers, counts = numbers[order], counts[order]
    if (numbers != np.round(numbers)).any() or counts.max() == 1:
        return True

    if numbers[0] not in (-1, 0, 1):
        # 200, 404 and 500 are codes, whereas 10, 20 and 30, or 3 to 9, are a scale.
        is_uneven = np.ptp(np.diff(numbers)) > 0
        is_scattered = numbers[0] >= 10 and np.ptp(numbers) >= 3 * len(numbers) and is_uneven
        are_few = len(numbers) <= min(12, counts.sum() / 5)
        return not (is_scattered and are_few)
    if numbers.max() > 10:
        # Many class codes come with no gap, and each is well represented.
        has_gaps = np.ptp(numbers) >= len(numbers)
        has_rare_values = counts.min() < max(3, counts.max() / 10)
        return bool(has_gaps or has_rare_values)
    # Counts of things, unlike codes, thin out steadily towards their largest value.
    tail = counts[counts.argmax() :]
    # Counts of rare events may end as early as 2, and then each is at most half as common as the last.
    falls_steeply = numbers[0] == 0 and len(tail) == len(counts) and (2 * tail[1:3] <= tail[:2]).all()
    if falls_steeply and (np.diff(tail) <= 2).all() and tail[-1] <= MAX_RARE_COUNT_SHARE * tail.sum():
        return True
    return bool(len(tail) >= 5 and (np.diff(tail) <= 2).all() and tail[-2] * 10 < tail[0])
