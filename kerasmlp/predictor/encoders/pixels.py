"""Pixels, scaled to a range of 1 and centred."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kerasmlp.predictor.backend import Arrays, Backend, Tensor
from kerasmlp.predictor.encoders.base import Encoded, FeatureEncoder, Start, sample_size
from kerasmlp.predictor.rows import Rows
from kerasmlp.predictor.schema import Column, Schema


@dataclass(frozen=True)
class Pixels(FeatureEncoder):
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

    def start(self, member: Start, schema: Schema) -> None:
        member.constants |= {"pixels/scale": self.scale, "pixels/offset": self.offset}

    @staticmethod
    def encode(backend: Backend, inputs: Mapping[str, Tensor]) -> Encoded:
        if "projected" in inputs:
            return Encoded([inputs["projected"]])
        pixels = inputs["pixels"]
        flat = backend.floats(backend.ops.reshape(pixels, (-1, math.prod(pixels.shape[1:]))))
        flat *= backend["pixels/scale"]
        flat += backend["pixels/offset"]
        return Encoded([backend.dense("directions", flat) if "directions/kernel" in backend else flat])

    def prepare_in_keras(self, keras: Any, raw: Any, schema: Schema) -> dict[str, Tensor]:
        return {"pixels": raw(np.arange(math.prod(schema.input_shape)))}
