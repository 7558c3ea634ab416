"""Multi-head attention with a pluggable normaliser."""

import functools
from typing import Any, NamedTuple

import keras
from keras import ops

from optimized_transformer.layers.base import Layer, Shape, feature_width, small_start
from optimized_transformer.layers.dropout import Dropout
from optimized_transformer.ops import Normalizer, Tensor, alpha_of, entmax, serializable


class KeysAndValues(NamedTuple):
    keys: Tensor  # [batch, heads, slots, key_dim]
    values: Tensor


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

    Call arguments:
        query: [batch, queries, width].
        value, key: [batch, keys, any width]. `value` defaults to `query`, `key` to `value`.
        attention_mask: Broadcasts to [batch, queries, keys] or [batch, heads, queries, keys].
            True means attend. The Keras masks of `value` and `key` apply as well.
        return_attention_scores: Also return the weights [batch, heads, queries, keys].
        use_causal_mask: Let no query see a later key.
    """

    arguments = ("num_heads", "key_dim", "dropout", "normalizer", "score_scale")

    def __init__(
        self,
        num_heads: int,
        key_dim: int | None = None,
        dropout: float = 0.0,
        normalizer: Normalizer = "softmax",
        score_scale: float = 1.0,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.num_heads, self.key_dim, self.dropout = num_heads, key_dim, dropout
        self.normalizer, self.score_scale = normalizer, score_scale
        self.alpha = alpha_of(normalizer)
        self.drop = Dropout(dropout, dtype=self.dtype_policy)

    def build(
        self, query_shape: Shape, value_shape: Shape | None = None, key_shape: Shape | None = None
    ) -> None:
        width = feature_width(query_shape)
        if self.key_dim is None and width % self.num_heads:
            raise ValueError(f"{self.num_heads} heads do not divide width {width}: set key_dim")
        self.head_width = self.key_dim or width // self.num_heads
        inner = self.num_heads * self.head_width
        value_shape = value_shape or query_shape
        self.to_query = self.dense("query", width, inner)
        self.to_key = self.dense("key", feature_width(key_shape or value_shape), inner)
        self.to_value = self.dense("value", feature_width(value_shape), inner)
        self.to_output = self.dense("output", inner, width, kernel_initializer=small_start())

    def keys_and_values(self, value: Tensor, key: Tensor = None) -> KeysAndValues:
        """The projections that decoding computes once and keeps."""
        keys = self.to_key(value if key is None else key)
        return KeysAndValues(self._split_heads(keys), self._split_heads(self.to_value(value)))

    def attend(
        self, query: Tensor, memory: KeysAndValues, mask: Tensor, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Returns the output and the weights. `mask` has three or four axes, or is None."""
        queries = self._split_heads(
            self.to_query(query) * (self.score_scale / self.head_width**0.5)
        )
        scores = ops.einsum("bhqd,bhkd->bhqk", queries, memory.keys)
        if mask is not None and len(mask.shape) == 3:
            mask = mask[:, None]
        weights = entmax(scores, mask=mask, alpha=self.alpha)
        heads = ops.einsum("bhqk,bhkd->bhqd", self.drop(weights, training=training), memory.values)
        joined = (*ops.shape(query)[:2], self.num_heads * self.head_width)
        return self.to_output(ops.reshape(ops.transpose(heads, (0, 2, 1, 3)), joined)), weights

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
        return (output, weights) if return_attention_scores else output

    def compute_output_shape(
        self, query_shape: Shape, value_shape: Shape | None = None, key_shape: Shape | None = None
    ) -> Shape:
        return query_shape

    def compute_output_spec(
        self, query: Tensor, value: Tensor = None, key: Tensor = None, **kwargs: Any
    ) -> Tensor:
        keys = query if value is None else value
        return attention_spec(self, query, keys, kwargs.get("return_attention_scores", False))

    def _split_heads(self, inputs: Tensor) -> Tensor:
        split = ops.reshape(inputs, (*ops.shape(inputs)[:2], self.num_heads, self.head_width))
        return ops.transpose(split, (0, 2, 1, 3))


def attention_spec(layer: Layer, query: Tensor, keys: Tensor, with_scores: bool) -> Tensor:
    """The symbolic result of a layer that may also return its attention weights."""
    output = keras.KerasTensor(query.shape, layer.compute_dtype)
    shape = (query.shape[0], layer.num_heads, query.shape[1], keys.shape[1])
    return (output, keras.KerasTensor(shape, layer.compute_dtype)) if with_scores else output
