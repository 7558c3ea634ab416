"""Dropout whose random bits are an integer hash of each element's index.

XLA fuses the hash into the neighbouring arithmetic, where its own generator would be a
separate, much slower pass on a CPU.
"""

import math
from typing import Any

import keras
from keras import ops

from optimized_transformer.layers.base import Layer
from optimized_transformer.ops import Tensor


def scramble(bits: Tensor) -> Tensor:
    """MurmurHash3's finaliser, less its last shift: a bijection on int32 with even high bits."""
    for shift, factor in ((16, -2048144789), (13, -1028477387)):
        high = ops.bitwise_and(ops.right_shift(bits, shift), 2 ** (32 - shift) - 1)
        bits = ops.bitwise_xor(bits, high) * factor
    return bits


class Dropout(Layer):
    arguments = ("rate", "seed")

    def __init__(self, rate: float, seed: int | None = None, **kwargs: Any):
        super().__init__(autocast=False, **kwargs)
        if not 0 <= rate < 1:
            raise ValueError(f"The dropout rate must be at least 0 and below 1, got {rate}")
        self.rate, self.seed = rate, seed
        if rate:
            self.seed_generator = keras.random.SeedGenerator(seed)
        self.built = True

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training or not self.rate:
            return inputs
        seed = ops.cast(self.seed_generator.next(), "int32")
        offset = scramble(scramble(seed[0]) + seed[1])
        # With one stride for all, every mask would be a window of the same sequence.
        stride = ops.bitwise_or(scramble(offset + seed[0]), 1)
        # offset + index * stride, by axes: XLA would hold a range of all indices in memory.
        *leading, width = ops.shape(inputs)
        rows = ops.reshape(ops.arange(math.prod(leading), dtype="int32"), (*leading, 1))
        bits = rows * (stride * width) + (ops.arange(width, dtype="int32") * stride + offset)
        kept = scramble(bits) >= int((self.rate - 0.5) * 2**32)
        return inputs * (ops.cast(kept, inputs.dtype) * (1 / (1 - self.rate)))
