"""Building layers in the precision that a run asks for, whatever the calling program's own policy is."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras

POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16"}


@contextmanager
def dtype_policy(precision: str = "float32") -> Iterator[None]:
    """Keras keeps its policy for each thread, so this changes nothing outside the block."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(POLICIES[precision])
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
