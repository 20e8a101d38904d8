"""The best rate of large matrix products that NumPy or PyTorch reaches here, in FLOP/s."""

import json
import timeit

import torch

SIDE = 2048


def rate(matrix) -> float:
    return 2 * SIDE**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=12))


square = torch.rand(SIDE, SIDE)
print(json.dumps({"float32": max(rate(square), rate(square.numpy())), "bfloat16": rate(square.bfloat16())}))
