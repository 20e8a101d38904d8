"""A network's small weights end to end in one vector, since XLA compiles and runs an update for every tensor."""

import math
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any, Self

import numpy as np

from kerasmlp.predictor.backend import Arrays, Tensor

SMALL = "small"
MAX_VALUES = 4096


@dataclass(frozen=True)
class Packing:
    shapes: tuple[tuple[str, tuple[int, ...]], ...]

    @classmethod
    def of(cls, weights: Arrays) -> Self:
        """Hidden kernels stay apart, for Muon."""
        small = [name for name in sorted(weights) if weights[name].size <= MAX_VALUES]
        small = [name for name in small if not fnmatch(name, "hidden_*/kernel")]
        return cls(tuple((name, weights[name].shape) for name in small if len(small) > 1))

    def pack(self, arrays: Arrays) -> Arrays:
        """Names are like `momentum/output/bias`. A single value stands for all of its weight's."""
        packed = dict(arrays)
        for slot in {name.partition("/")[0] for name in arrays}:
            if self.shapes and f"{slot}/{self.shapes[0][0]}" in arrays:
                parts = [np.broadcast_to(packed.pop(f"{slot}/{name}"), shape).ravel() for name, shape in self.shapes]
                packed[f"{slot}/{SMALL}"] = np.concatenate(parts)
        return packed

    def unpack(self, tensors: dict[str, Tensor], ops: Any = np) -> dict[str, Tensor]:
        """Invert `pack`. With `keras.ops`, the names may have no slot."""
        unpacked, ends = dict(tensors), np.cumsum([math.prod(shape) for _, shape in self.shapes])
        for key in (key for key in tensors if key.rpartition("/")[2] == SMALL):
            parts = ops.split(unpacked.pop(key), ends[:-1].tolist())
            for (name, shape), part in zip(self.shapes, parts, strict=True):
                unpacked[key.removesuffix(SMALL) + name] = ops.reshape(part, shape)
        return unpacked
