"""What this package's layers share."""

from typing import Any

import keras
from keras import ops

from optimized_transformer.ops.products import product
from optimized_transformer.ops.tensors import Tensor, leading_sizes, merge_leading

type Shape = tuple[int | None, ...]


def built(layer: keras.Layer, width: int) -> keras.Layer:
    """Builds a layer for sequences [batch, time, width], without tracing it."""
    layer.build((None, None, width))
    return layer


def feature_width(shape: Shape) -> int:
    if shape[-1] is None:
        raise ValueError(f"The last dimension of the input must be known, got {shape}")
    return shape[-1]


def small_start() -> keras.Initializer:
    """For a sublayer's last matrix: a block that starts near the identity learns much sooner."""
    return keras.initializers.VarianceScaling(0.04, "fan_avg", "uniform")


class Dense(keras.layers.Dense):
    """Works on one matrix of rows, where TensorFlow can fuse product, bias and activation."""

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        outputs = product(merge_leading(inputs), self.kernel)
        if self.use_bias:
            outputs = ops.add(outputs, self.bias)
        return ops.reshape(self.activation(outputs), (*leading_sizes(inputs, -1), self.units))


class Layer(keras.Layer):
    """Passes masks on, keeps its input's shape, and saves the attributes in `arguments`."""

    arguments: tuple[str, ...] = ()

    def __init__(self, **kwargs: Any):
        super().__init__(**kwargs)
        self.supports_masking = True

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in self.arguments}
        return keras.Layer.get_config(self) | own

    def dense(self, name: str, inputs: int, units: int, **kwargs: Any) -> keras.Layer:
        return built(Dense(units, name=name, dtype=self.dtype_policy, **kwargs), inputs)
