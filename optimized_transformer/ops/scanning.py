"""A loop over time that has a gradient on every backend, and under XLA."""

from collections.abc import Callable, Sequence

import keras
from keras import ops

from optimized_transformer.ops.tensors import Tensor

type Tensors = Sequence[Tensor]
type Step = Callable[[Tensor, Tensor, Tensors, Tensors], tuple[Tensor, Tensors]]
"""(time, that time's inputs, states, constants) -> the output and the next states"""


def scan(
    step: Step,
    inputs: Tensor,
    states: Tensors,
    constants: Tensors = (),
    weights: Sequence[keras.Variable] = (),
) -> tuple[Tensor, Tensors]:
    """Runs `step` along the first axis, and returns the stacked outputs and the last states.

    All else that `step` reads and that needs a gradient must be in `constants` or `weights`.
    """
    if keras.backend.backend() == "tensorflow":
        from optimized_transformer.ops import tensorflow_scan

        return tensorflow_scan.scan(step, inputs, states, constants, weights)

    def advance(states: Tensors, present: Tensors) -> tuple[Tensors, Tensor]:
        output, states = step(present[0], present[1], states, constants)
        return list(states), output

    times = ops.arange(ops.shape(inputs)[0], dtype="int32")
    states, outputs = ops.scan(advance, list(states), [times, inputs])
    return outputs, states
