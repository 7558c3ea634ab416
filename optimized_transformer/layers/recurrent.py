"""LSTM and GRU recurrences that stay under XLA when a GPU is visible.

The input product is made once, outside the loop, and both directions run as one batch.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from optimized_transformer.layers.base import Layer, Shape, feature_width
from optimized_transformer.ops import Tensor
from optimized_transformer.ops.scanning import scan
from optimized_transformer.ops.selection import take_rows

type States = Sequence[Tensor]


class Recurrence(Layer):
    """Maps [batch, time, features] to [batch, time, directions * units] and the last states.

    Masked steps keep their states and give zeros. Where `starts` [batch, time] is true, a new
    sentence begins, and no state crosses over in either direction.
    """

    gates: int
    state_count: int

    def __init__(self, units: int, directions: int = 1, **kwargs: Any):
        super().__init__(**kwargs)
        self.units, self.directions = units, directions

    def build(self, input_shape: Shape) -> None:
        width = self.gates * self.units
        self.input_product = self.dense(
            "input", feature_width(input_shape), self.directions * width
        )

        def orthogonal_gates(shape: Shape, dtype: str) -> Tensor:
            def gate() -> Tensor:
                return keras.initializers.Orthogonal()((self.units, self.units), dtype)

            rows = [ops.hstack([gate() for _ in range(self.gates)]) for _ in range(self.directions)]
            return ops.stack(rows)

        self.recurrent_kernel = self.add_weight(
            (self.directions, self.units, width),
            orthogonal_gates,
            name="recurrent_kernel",
            autocast=False,
        )

    def transition(self, projected: Tensor, states: States) -> tuple[Tensor, States]:
        """One step, from the input's product [rows, gates * units]."""
        raise NotImplementedError

    def recur(self, hidden: Tensor, gates: slice = slice(None)) -> Tensor:
        """The product of states [directions * batch, units] with each direction's kernel."""
        kernel = ops.cast(self.recurrent_kernel, hidden.dtype)[..., gates]
        rows = ops.shape(hidden)[0]
        by_direction = ops.reshape(hidden, (self.directions, rows // self.directions, self.units))
        return ops.reshape(ops.matmul(by_direction, kernel), (rows, kernel.shape[-1]))

    def zero_states(self, rows: Tensor) -> States:
        return [ops.zeros((rows, self.units), self.compute_dtype)] * self.state_count

    def step(self, inputs: Tensor, states: States) -> tuple[Tensor, States]:
        """One forward step on inputs [rows, features]."""
        return self.transition(self.input_product(inputs), states)

    def call(
        self,
        inputs: Tensor,
        mask: Tensor = None,
        states: States | None = None,
        starts: Tensor = None,
    ) -> tuple[Tensor, States]:
        projected = self._by_time(ops.split(self.input_product(inputs), self.directions, axis=-1))
        if mask is not None:
            mask = self._by_time([ops.cast(mask, "bool")[..., None]] * self.directions)
        if starts is not None:
            ends = ops.roll(starts, -1, axis=1)
            starts = self._by_time([starts[..., None], ends[..., None]][: self.directions])

        def step(time: Tensor, present: Tensor, before: States, _: Any) -> tuple[Tensor, States]:
            if starts is not None:
                before = [ops.where(take_rows(starts, time), 0.0, state) for state in before]
            output, after = self.transition(present, before)
            if mask is None:
                return output, after
            is_real = take_rows(mask, time)
            kept = [ops.where(is_real, new, old) for new, old in zip(after, before, strict=True)]
            return ops.where(is_real, output, 0.0), kept

        states = self.zero_states(ops.shape(projected)[1]) if states is None else states
        outputs, states = scan(step, projected, states, weights=[self.recurrent_kernel])
        outputs = ops.swapaxes(outputs, 0, 1)
        if self.directions == 2:
            forward, backward = ops.split(outputs, 2)
            outputs = ops.concatenate([forward, ops.flip(backward, 1)], axis=-1)
            states = [ops.concatenate(ops.split(state, 2), axis=-1) for state in states]
        return outputs, states

    def _by_time(self, directions: Sequence[Tensor]) -> Tensor:
        """Each direction's [batch, time, width] in its order: [time, directions * batch, width]"""
        ordered = [directions[0], *(ops.flip(backward, 1) for backward in directions[1:])]
        return ops.swapaxes(ops.concatenate(ordered), 0, 1)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> None:
        return None


class LSTM(Recurrence):
    gates, state_count = 4, 2

    def transition(self, projected: Tensor, states: States) -> tuple[Tensor, States]:
        hidden, cell = states
        update, forget, candidate, output = ops.split(projected + self.recur(hidden), 4, axis=-1)
        # The added one is the usual initial bias, which starts the forget gate open.
        cell = ops.sigmoid(forget + 1) * cell + ops.sigmoid(update) * ops.tanh(candidate)
        hidden = ops.sigmoid(output) * ops.tanh(cell)
        return hidden, [hidden, cell]


class GRU(Recurrence):
    """Bahdanau's form: the reset gate acts before the recurrent product."""

    gates, state_count = 3, 1

    def transition(self, projected: Tensor, states: States) -> tuple[Tensor, States]:
        (hidden,) = states
        both, last = slice(2 * self.units), slice(2 * self.units, None)
        gates = ops.sigmoid(projected[:, both] + self.recur(hidden, both))
        update, reset = ops.split(gates, 2, axis=-1)
        candidate = ops.tanh(projected[:, last] + self.recur(reset * hidden, last))
        hidden = (1 - update) * hidden + update * candidate
        return hidden, [hidden]
