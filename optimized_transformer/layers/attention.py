"""Multi-head attention with a pluggable normaliser."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import keras
from keras import ops

from optimized_transformer.layers.base import Layer, Shape, feature_width, small_start
from optimized_transformer.layers.dropout import Dropout
from optimized_transformer.ops import Normalizer, Tensor, alpha_of, entmax, serializable
from optimized_transformer.ops.tensors import leading_sizes

_PROJECTION_OPTIONS = {
    "kernel_initializer": keras.initializers,
    "bias_initializer": keras.initializers,
    "kernel_regularizer": keras.regularizers,
    "bias_regularizer": keras.regularizers,
    "activity_regularizer": keras.regularizers,
    "kernel_constraint": keras.constraints,
    "bias_constraint": keras.constraints,
}


class KeysAndValues(NamedTuple):
    keys: Tensor  # [batch, heads, slots, key_dim]
    values: Tensor

    def scores(self, queries: Tensor) -> Tensor:
        return ops.einsum("bhqd,bhkd->bhqk", queries, self.keys)

    def mix(self, weights: Tensor) -> Tensor:
        return ops.einsum("bhqk,bhkd->bhqd", weights, self.values)


class Attended(Protocol):
    """Keys and values, however they are kept."""

    def scores(self, queries: Tensor) -> Tensor:
        """[batch, heads, queries, key_dim] -> [batch, heads, queries, slots]"""

    def mix(self, weights: Tensor) -> Tensor:
        """[batch, heads, queries, slots] -> [batch, heads, queries, value_dim]"""


def all_of(*masks: Tensor) -> Tensor:
    """The conjunction of the masks that are not None."""
    given = [ops.cast(mask, "bool") for mask in masks if mask is not None]
    return functools.reduce(ops.logical_and, given) if given else None


def key_mask_of(mask: Tensor) -> Tensor:
    """[batch, keys] -> [batch, 1, keys]"""
    return None if mask is None else ops.expand_dims(mask, 1)


def causal_mask(queries: Tensor, keys: Tensor) -> Tensor:
    """[1, queries, keys]"""
    return (ops.arange(queries)[:, None] >= ops.arange(keys))[None]


@serializable
class MultiHeadAttention(Layer):
    """Attention(Q, K, V) = normalizer(Q K^T / sqrt(key_dim)) V, in several heads.

    Args:
        num_heads: The number of heads.
        key_dim: The width of a head; by default the query's width over `num_heads`.
        dropout: The dropout rate of the attention weights.
        normalizer: "softmax", "entmax15", "sparsemax", or an alpha from 1 to 2.
        score_scale: An extra factor on the scores. Below one it starts a sparse normaliser
            dense, so that every key gets a gradient.
        value_dim: The width of a head's values; by default `key_dim`.
        use_bias: Whether the four projections have biases.
        output_shape: The last axes of the output; by default the query's width.
        kernel_initializer: By default Glorot, with the output's at a fifth of that scale.
        bias_initializer, kernel_regularizer, bias_regularizer, activity_regularizer,
        kernel_constraint, bias_constraint: Of each projection, as in Keras's own layer.
        seed: Of the dropout.

    Call arguments:
        query: [batch, queries, width].
        value, key: [batch, keys, any width]. `value` defaults to `query`, `key` to `value`.
        attention_mask: Broadcasts to [batch, queries, keys] or [batch, heads, queries, keys].
            True means attend. The Keras masks of `value` and `key` apply as well.
        return_attention_scores: Also return the weights [batch, heads, queries, keys].
        use_causal_mask: Let no query see a later key.

    >>> attention = MultiHeadAttention(2, 4, normalizer="sparsemax", output_shape=6)
    >>> tuple(attention(ops.ones((1, 3, 8)), ops.ones((1, 5, 8))).shape)
    (1, 3, 6)
    """

    arguments = (
        "num_heads",
        "key_dim",
        "dropout",
        "normalizer",
        "score_scale",
        "value_dim",
        "use_bias",
        "seed",
    )

    def __init__(
        self,
        num_heads: int,
        key_dim: int | None = None,
        dropout: float = 0.0,
        normalizer: Normalizer = "softmax",
        score_scale: float = 1.0,
        *,
        value_dim: int | None = None,
        use_bias: bool = True,
        output_shape: int | Sequence[int] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ):
        given = {name: kwargs.pop(name, None) for name in _PROJECTION_OPTIONS}
        super().__init__(**kwargs)
        self.num_heads, self.key_dim, self.value_dim = num_heads, key_dim, value_dim
        self.dropout, self.seed, self.use_bias = dropout, seed, use_bias
        self.normalizer, self.score_scale = normalizer, score_scale
        self.alpha = alpha_of(normalizer)
        self.output_axes = [output_shape] if isinstance(output_shape, int) else output_shape
        self.projection_options = {
            name: module.get(given[name])
            for name, module in _PROJECTION_OPTIONS.items()
            if given[name] is not None
        }
        self.drop = Dropout(dropout, seed, dtype=self.dtype_policy)

    @classmethod
    def from_keras(cls, layer: keras.layers.MultiHeadAttention, **changes: Any) -> Self:
        """A layer with the arguments and weights of a built `keras.layers.MultiHeadAttention`.

        `changes` are arguments to add or replace, such as `normalizer="sparsemax"`.
        """
        if not layer.built:
            raise ValueError("The Keras layer has no weights yet: build it or call it first")
        config = layer.get_config()
        if config.get("use_gate") or config.get("sliding_window"):
            raise ValueError("use_gate and sliding_window are not supported")
        if tuple(config["attention_axes"]) != (1,):
            raise ValueError("Only attention over axis 1 of [batch, time, width] is supported")
        shared = (*cls.arguments, *_PROJECTION_OPTIONS, "output_shape", "dtype", "trainable")
        converted = cls(**{name: config[name] for name in shared if name in config} | changes)
        query, key, value = (
            (None, None, dense.kernel.shape[0])
            for dense in (layer.query_dense, layer.key_dense, layer.value_dense)
        )
        converted.build(query, value, key)
        theirs = (layer.query_dense, layer.key_dense, layer.value_dense, layer.output_dense)
        ours = (converted.to_query, converted.to_key, converted.to_value, converted.to_output)
        for source, target in zip(theirs, ours, strict=True):
            pairs = zip(source.get_weights(), target.weights, strict=True)
            target.set_weights([array.reshape(weight.shape) for array, weight in pairs])
        return converted

    def get_config(self) -> dict[str, Any]:
        axes = list(self.output_axes) if self.output_axes else None
        return super().get_config() | self._projection_configs() | {"output_shape": axes}

    def build(
        self, query_shape: Shape, value_shape: Shape | None = None, key_shape: Shape | None = None
    ) -> None:
        width = feature_width(query_shape)
        if self.key_dim is None and width % self.num_heads:
            raise ValueError(f"{self.num_heads} heads do not divide width {width}: set key_dim")
        self.head_width = self.key_dim or width // self.num_heads
        keys = self.num_heads * self.head_width
        values = self.num_heads * (self.value_dim or self.head_width)
        value_shape = value_shape or query_shape
        self.to_query = self._projection("query", width, keys)
        self.to_key = self._projection("key", feature_width(key_shape or value_shape), keys)
        self.to_value = self._projection("value", feature_width(value_shape), values)
        outputs = math.prod(self.output_axes or [width])
        self.to_output = self._projection(
            "output", values, outputs, kernel_initializer=small_start()
        )

    def _projection(self, name: str, inputs: int, units: int, **defaults: Any) -> keras.Layer:
        # From configs, since one initialiser object would give every projection the same values.
        options = defaults | self._projection_configs()
        return self.dense(name, inputs, units, use_bias=self.use_bias, **options)

    def _projection_configs(self) -> dict[str, Any]:
        return {
            name: keras.saving.serialize_keras_object(option)
            for name, option in self.projection_options.items()
        }

    def keys_and_values(self, value: Tensor, key: Tensor = None) -> KeysAndValues:
        """The projections that decoding computes once and keeps."""
        keys = self.to_key(value if key is None else key)
        return KeysAndValues(self._split_heads(keys), self._split_heads(self.to_value(value)))

    def attend(
        self,
        query: Tensor,
        memory: Attended,
        mask: Tensor,
        training: bool = False,
        bias: Tensor = None,
    ) -> tuple[Tensor, Tensor]:
        """Returns the output and the weights. `mask` has three or four axes, or is None."""
        queries = self._split_heads(
            self.to_query(query) * (self.score_scale / self.head_width**0.5)
        )
        scores = memory.scores(queries)
        if bias is not None:
            scores += bias * self.score_scale
        if mask is not None and len(mask.shape) == 3:
            mask = mask[:, None]
        weights = entmax(scores, mask=mask, alpha=self.alpha)
        heads = memory.mix(self.drop(weights, training=training))
        joined = (*leading_sizes(query, 2), self.num_heads * heads.shape[-1])
        if heads.shape[2] != 1:
            heads = ops.transpose(heads, (0, 2, 1, 3))
        return self.to_output(ops.reshape(heads, joined)), weights

    def call(
        self,
        query: Tensor,
        value: Tensor = None,
        key: Tensor = None,
        query_mask: Tensor = None,
        value_mask: Tensor = None,
        key_mask: Tensor = None,
        attention_mask: Tensor = None,
        return_attention_scores: bool = False,
        training: bool = False,
        use_causal_mask: bool = False,
        mask: Tensor = None,
    ) -> Tensor:
        if value is None:  # Keras calls the mask of a lone input `mask`.
            value, value_mask = query, all_of(value_mask, query_mask, mask)
        causal = causal_mask(ops.shape(query)[1], ops.shape(value)[1]) if use_causal_mask else None
        mask = all_of(key_mask_of(value_mask), key_mask_of(key_mask), causal)
        if attention_mask is not None:
            if mask is not None and ops.ndim(attention_mask) == 4:
                mask = mask[:, None]
            mask = all_of(mask, attention_mask)
        output, weights = self.attend(query, self.keys_and_values(value, key), mask, training)
        if self.output_axes:
            output = ops.reshape(output, (*ops.shape(query)[:2], *self.output_axes))
        return (output, weights) if return_attention_scores else output

    def compute_output_shape(
        self, query_shape: Shape, value_shape: Shape | None = None, key_shape: Shape | None = None
    ) -> Shape:
        return (*query_shape[:2], *(self.output_axes or query_shape[2:]))

    def compute_output_spec(
        self, query: Tensor, value: Tensor = None, key: Tensor = None, **kwargs: Any
    ) -> Tensor:
        output = keras.KerasTensor(self.compute_output_shape(query.shape), self.compute_dtype)
        if not kwargs.get("return_attention_scores"):
            return output
        keys = query if value is None else value
        shape = (query.shape[0], self.num_heads, query.shape[1], keys.shape[1])
        return output, keras.KerasTensor(shape, self.compute_dtype)

    def _split_heads(self, inputs: Tensor) -> Tensor:
        """[batch, time, heads * depth] -> [batch, heads, time, depth]"""
        depth = inputs.shape[-1] // self.num_heads
        if inputs.shape[1] == 1:
            return ops.reshape(inputs, (*leading_sizes(inputs, 1), self.num_heads, 1, depth))
        split = ops.reshape(inputs, (*leading_sizes(inputs, 2), self.num_heads, depth))
        return ops.transpose(split, (0, 2, 1, 3))
