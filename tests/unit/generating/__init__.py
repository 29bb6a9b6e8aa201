"""Random valid ONNX graphs, rich in what the rules match and in near misses."""

import random

from hypothesis import strategies

from generating import layers, single_ops
from generating.builder import Builder

__all__ = ["layers", "model_from", "random_model", "recipes", "single_ops"]

_SEEDS = strategies.integers(0, 2**32)

recipes = strategies.tuples(_SEEDS, strategies.lists(_SEEDS, min_size=1, max_size=14))
"""A seed for the inputs, and one for each step. Hypothesis shrinks a graph by dropping steps."""


def model_from(recipe):
    start, steps = recipe
    builder = Builder(start)
    for seed in steps:
        builder.grow(seed)
    return builder.finish()


def random_model(seed):
    chance = random.Random(seed)
    return model_from((seed, [chance.getrandbits(32) for _ in range(chance.randint(3, 16))]))
