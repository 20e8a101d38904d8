"""Pixels, scaled to a range of 1 and centred."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kerasmlp.predictor.encoders.base import Encoded, FeatureBlock, FeatureEncoder, MemberData, Transform, sample_size
from kerasmlp.predictor.ops import Arrays, Ops, Tensor
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Column, Schema
from kerasmlp.settings.hyperparameters import Hyperparameters


@dataclass(frozen=True)
class PixelScaling(Transform):
    """What `keras.layers.Flatten` and `Rescaling` do: (rows, height, width, channels) gives (rows, pixels)."""

    scale: np.ndarray
    offset: np.ndarray

    def __call__(self, ops: Ops, inputs: Mapping[str, Tensor]) -> Encoded:
        pixels = inputs["pixels"]
        flat = ops.to_float(ops.math.reshape(pixels, (-1, math.prod(pixels.shape[1:]))))
        flat *= self.scale
        flat += self.offset
        return Encoded([flat])


@dataclass(frozen=True)
class PixelEncoder(FeatureEncoder):
    scale: np.ndarray
    offset: np.ndarray

    @classmethod
    def fit(cls, rows: Rows) -> tuple[Self, dict[int, Column]] | None:
        if rows.schema.source != "pictures":
            return None
        sample = rows.sample(sample_size(rows.schema)).read_features()
        scale = 1 / max(1, int(sample.max()))
        return cls(np.arange(0), np.array(scale, np.float32), np.array(-sample.mean() * scale, np.float32)), {}

    def prepare(self, rows: Rows, values: Any, schema: Schema, training: bool) -> Arrays:
        return {"pixels": values}

    def prepare_in_keras(self, keras: Any, take: Callable[[np.ndarray], Tensor], schema: Schema) -> dict[str, Tensor]:
        return {"pixels": take(np.arange(schema.width))}

    def fit_transform_for(self, member: MemberData, schema: Schema) -> PixelScaling:
        return PixelScaling(self.scale, self.offset)

    def feature_blocks(self, transform: Any, hyperparameters: Hyperparameters | None = None) -> list[FeatureBlock]:
        """Pixels are not columns of a table: none has a relevance or an effect of its own."""
        return []
