"""Position coders. Each maps embeddings [batch, time, width] to the same shape.

Where a row holds several sentences, `positions` [batch, time] counts from zero in each.
"""

from typing import Any

import numpy as np
from keras import ops

from optimized_transformer.layers.base import Layer, Shape, built, feature_width
from optimized_transformer.layers.recurrent import LSTM, States
from optimized_transformer.ops import Tensor, serializable
from optimized_transformer.ops.selection import take_rows


def sinusoids(positions: Tensor, width: int, interleaved: bool = True) -> Tensor:
    """PE(pos, 2i) = sin(pos / 10000^(2i / width)), and the cosine at 2i + 1."""
    columns = np.arange(width)
    if not interleaved:
        columns = np.concatenate([columns[::2], columns[1::2]])
    rates = (10000.0 ** (-(columns // 2 * 2) / width)).astype("float32")
    angles = ops.cast(positions, "float32")[..., None] * ops.convert_to_tensor(rates)
    return ops.where(columns % 2 == 0, ops.sin(angles), ops.cos(angles))


@serializable
class SinusoidalPositionEncoding(Layer):
    """Adds sinusoids. Masked steps are not counted, so padding may stand on either side.

    Args:
        interleaved: If False, all sines come before all cosines, as in Marian's models.
    """

    arguments = ("interleaved",)

    def __init__(self, interleaved: bool = True, **kwargs: Any):
        super().__init__(**kwargs)
        self.interleaved = interleaved

    def build(self, input_shape: Shape) -> None:
        self.width = feature_width(input_shape)

    def call(self, inputs: Tensor, mask: Tensor = None, positions: Tensor = None) -> Tensor:
        if positions is not None:
            table = sinusoids(ops.arange(ops.shape(inputs)[1]), self.width, self.interleaved)
            return inputs + take_rows(ops.cast(table, inputs.dtype), positions)
        if mask is None:
            return self._add(inputs, ops.arange(ops.shape(inputs)[1]))
        return self._add(inputs, ops.cumsum(ops.cast(mask, "int32"), axis=1) - 1)

    def start(self, rows: Tensor) -> States:
        return []

    def step(self, inputs: Tensor, position: Tensor, states: States) -> tuple[Tensor, States]:
        return self._add(inputs, position), states

    def _add(self, inputs: Tensor, positions: Tensor) -> Tensor:
        return inputs + ops.cast(sinusoids(positions, self.width, self.interleaved), inputs.dtype)


class _LSTMPositionEncoding(Layer):
    arguments = ("residual",)
    directions: int

    def __init__(self, residual: bool = False, **kwargs: Any):
        super().__init__(**kwargs)
        self.residual = residual

    def build(self, input_shape: Shape) -> None:
        width = feature_width(input_shape)
        if width % self.directions:
            raise ValueError(f"A BiLSTM needs an even input width, got {width}")
        lstm = LSTM(width // self.directions, self.directions, name="lstm", dtype=self.dtype_policy)
        self.lstm = built(lstm, width)

    def call(self, inputs: Tensor, mask: Tensor = None, positions: Tensor = None) -> Tensor:
        starts = None if positions is None else ops.equal(positions, 0)
        outputs, _ = self.lstm(inputs, mask=mask, starts=starts)
        return inputs + outputs if self.residual else outputs


@serializable
class BiLSTMPositionEncoding(_LSTMPositionEncoding):
    """The paper's position coding: h_t = [forward h_t, backward h_t], each half the width.

    Args:
        residual: Add h_t to the input, instead of replacing the input with it.

    >>> BiLSTMPositionEncoding()(np.ones((2, 5, 8))).shape == (2, 5, 8)
    True
    """

    directions = 2


@serializable
class CausalLSTMPositionEncoding(_LSTMPositionEncoding):
    """A forward LSTM of the input's width, for decoders: no step sees a later one.

    Args:
        residual: Add its output to the input, instead of replacing the input with it.
    """

    directions = 1

    def start(self, rows: Tensor) -> States:
        return self.lstm.zero_states(rows)

    def step(self, inputs: Tensor, position: Tensor, states: States) -> tuple[Tensor, States]:
        outputs, states = self.lstm.step(inputs, states)
        return inputs + outputs if self.residual else outputs, states
