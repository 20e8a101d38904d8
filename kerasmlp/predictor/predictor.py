"""The fitted model: plain data that predicts with NumPy, and is saved without pickle."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from kerasmlp.console import note
from kerasmlp.errors import listing
from kerasmlp.predictor.backend import Arrays, Backend
from kerasmlp.predictor.encoders import KINDS, FeatureEncoder
from kerasmlp.predictor.heads import HEADS, Head
from kerasmlp.predictor.network import Member, forward
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Schema, with_tuples
from kerasmlp.predictor.scores import Outcomes, Scores

# Small enough for the processor's cache, and large enough for fast matrix products.
VALUES_PER_CHUNK = 2**20
MIN_ROWS_PER_CHUNK = 64


@dataclass(frozen=True)
class Predictor:
    schema: Schema
    kinds: tuple[FeatureEncoder, ...]
    head: Head
    members: tuple[Member, ...] = ()
    # For intervals: the held-out rows' errors over their expected size, in rising order.
    conformal: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))

    @cached_property
    def classes(self) -> np.ndarray:
        return np.array(self.schema.classes)

    @property
    def parameters(self) -> int:
        return sum(values.size for member in self.members for values in member.weights.values())

    @property
    def special_dtypes(self) -> dict[int, str]:
        """By column position: the type that `model.keras` takes, where it is not float32."""
        return {position: dtype for kind in self.kinds for position, dtype in kind.input_dtypes().items()}

    @cached_property
    def rows_per_chunk(self) -> int:
        widest = max(max(member.widths) for member in self.members)
        has_bags = any(name.endswith("/table") for name in self.members[0].weights)
        return MIN_ROWS_PER_CHUNK if has_bags else max(MIN_ROWS_PER_CHUNK, VALUES_PER_CHUNK // widest)

    def prepare(self, rows: Rows, training: bool = False, drift_counts: Counter | None = None) -> Arrays:
        """The network's inputs for `rows`. What is unlike all training rows is counted in `drift_counts`."""
        values, inputs = rows.read_features(), Arrays()
        for kind in self.kinds:
            inputs |= kind.prepare(rows, values, self.schema, training)
            for what, counts in kind.drift_counts(values, inputs).items() if drift_counts is not None else ():
                for index in np.flatnonzero(counts):
                    drift_counts[what, self.column_name(kind.positions[index])] += int(counts[index])  # type: ignore[index]
        return inputs

    def column_name(self, position: int) -> str:
        return self.schema.columns[position].name if self.schema.columns else f"column{position}"

    def layers(self, member: Member, inputs: Arrays) -> list[np.ndarray]:
        with np.errstate(over="ignore", invalid="ignore"):
            return forward(Backend(member.arrays), self.kinds, inputs, member.activation)

    def raw(self, inputs: Arrays) -> np.ndarray:
        """The members' weighted mean, before the head's link."""
        total = sum(member.share for member in self.members)
        return sum(self.layers(member, inputs)[-1] * (member.share / total) for member in self.members)  # type: ignore[return-value]

    def outputs(self, rows: Rows, drift_counts: Counter | None = None) -> Iterator[tuple[Rows, Arrays, np.ndarray]]:
        """Yield chunks of the rows, each with its inputs, and its calibrated logits or its predictions."""
        for chunk in rows.chunks(self.rows_per_chunk):
            inputs = self.prepare(chunk, drift_counts=drift_counts)
            yield chunk, inputs, self.head.link(self.raw(inputs))

    def outcomes(self, rows: Rows, drift_counts: Counter | None = None) -> Outcomes:
        return Outcomes.join(
            self.head.outcomes(outputs, chunk.read_targets(), chunk.read_weights())
            for chunk, _, outputs in self.outputs(rows, drift_counts)
        )

    def score(self, outcomes: Outcomes) -> Scores:
        return self.head.score(outcomes, self.schema.classes)

    def of_fold(self, fold: int) -> Self:
        """The part of the model that never saw the rows of `fold`."""
        return dataclasses.replace(self, members=tuple(member for member in self.members if member.fold == fold))

    def to_arrays(self) -> Arrays:
        arrays = {"conformal": self.conformal}
        for kind in self.kinds:
            arrays |= prefixed(type(kind).__name__, vars(kind))
        for number, member in enumerate(self.members):
            arrays |= prefixed(f"{number}/weights", member.weights) | prefixed(f"{number}/constants", member.constants)
        record = {
            "schema": vars(self.schema) | {"columns": list(map(vars, self.schema.columns))},
            "head": [
                type(self.head).__name__,
                {"trivial": self.head.baseline, "scale": self.head.scale, "offset": self.head.offset},
            ],
            "members": [vars(member) | {"weights": {}, "constants": {}} for member in self.members],
        }
        return arrays | {"record": np.frombuffer(json.dumps(record, default=vars).encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        record = json.loads(arrays["record"].tobytes())
        kinds = tuple(kind(**fields) for kind in KINDS if (fields := under(kind.__name__, arrays)))
        head = next(head for head in HEADS if head.__name__ == record["head"][0])(
            *with_tuples(record["head"][1]).values()
        )
        members = tuple(
            Member(**fields | {part: under(f"{number}/{part}", arrays) for part in ("weights", "constants")})
            for number, fields in enumerate(record["members"])
        )
        return cls(Schema.from_json(record["schema"]), kinds, head, members, arrays["conformal"])


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": values for name, values in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {name[len(prefix) + 1 :]: values for name, values in arrays.items() if name.startswith(f"{prefix}/")}


def note_drift(drift_counts: Counter) -> None:
    for what in dict.fromkeys(what for what, _ in drift_counts):
        counts = [f"{count:,} in {name}" for (kind, name), count in drift_counts.most_common() if kind == what]
        note(f"{what}: {listing(counts)}.")
