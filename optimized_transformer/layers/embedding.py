"""A token embedding that doubles as the output layer."""

from typing import Any

import keras
from keras import ops

from optimized_transformer.layers.base import Layer, Shape
from optimized_transformer.ops import Tensor, serializable
from optimized_transformer.ops.products import product
from optimized_transformer.ops.tensors import leading_sizes, merge_leading


@serializable
class TiedEmbedding(Layer):
    """Maps ids [...] to vectors [..., output_dim] or, with `reverse=True`, vectors to logits.

    Args:
        input_dim: The size of the vocabulary.
        output_dim: The width of a vector.
        scale: Multiplies looked-up vectors. The Transformer uses sqrt(output_dim).
        deviation: Of the initial table; by default 1 / sqrt(output_dim).
        mask_zero: Whether id 0 is padding, as in `keras.layers.Embedding`.

    >>> tied = TiedEmbedding(100, 8)
    >>> tuple(tied(tied(ops.array([[5, 6]])), reverse=True).shape)
    (1, 2, 100)
    """

    arguments = ("input_dim", "output_dim", "scale", "deviation", "mask_zero")

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        scale: float = 1.0,
        deviation: float | None = None,
        mask_zero: bool = False,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.input_dim, self.output_dim = input_dim, output_dim
        self.scale, self.deviation, self.mask_zero = scale, deviation, mask_zero
        initializer = keras.initializers.RandomNormal(stddev=deviation or output_dim**-0.5)
        # Cast after the lookup, so that a repeated id's gradient is summed in float32.
        self.table = self.add_weight(
            (input_dim, output_dim), initializer, name="table", autocast=False
        )
        self.built = True

    def call(self, inputs: Tensor, reverse: bool = False, training: bool = False) -> Tensor:
        if reverse:
            rows = merge_leading(inputs)  # Its gradient is faster in 2-D.
            logits = product(rows, self.table, transposed=True)
            return ops.reshape(logits, (*leading_sizes(inputs, -1), self.input_dim))
        ids = ops.cast(inputs, "int32")
        if training:  # Scaling first makes the gradient dense: Adam mishandles repeated ids.
            vectors = ops.take(self.table * self.scale, ids, axis=0)
        else:
            vectors = ops.take(self.table, ids, axis=0) * self.scale
        return ops.cast(vectors, self.compute_dtype)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> Tensor:
        if keras.backend.is_float_dtype(inputs.dtype):
            return previous_mask
        return ops.not_equal(inputs, 0) if self.mask_zero else None

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape, self.output_dim)

    def compute_output_spec(self, inputs: Tensor, reverse: bool = False, **_: Any) -> Tensor:
        shape = (
            (*inputs.shape[:-1], self.input_dim) if reverse else (*inputs.shape, self.output_dim)
        )
        return keras.KerasTensor(shape, self.compute_dtype)
