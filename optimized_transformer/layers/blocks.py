"""The Transformer's encoder and decoder blocks."""

import functools
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from optimized_transformer.layers.attention import (
    Attended,
    KeysAndValues,
    MultiHeadAttention,
    all_of,
    causal_mask,
    key_mask_of,
)
from optimized_transformer.layers.base import Layer, Shape, built, feature_width, small_start
from optimized_transformer.layers.dropout import Dropout
from optimized_transformer.ops import Normalizer, Tensor, alpha_of, serializable


def layer_norm(name: str, width: int, dtype: Any, rms: bool = False) -> keras.Layer:
    if rms:
        norm = keras.layers.RMSNormalization(epsilon=1e-6, name=name, dtype=dtype)
        norm.supports_masking = True  # It works step by step, but Keras does not say so.
        return built(norm, width)
    return built(keras.layers.LayerNormalization(epsilon=1e-5, name=name, dtype=dtype), width)


@serializable
def gelu_tanh(inputs: Tensor) -> Tensor:
    return ops.gelu(inputs, approximate=True)


class _Block(Layer):
    arguments: tuple[str, ...] = (
        "num_heads",
        "feed_forward_width",
        "dropout",
        "attention_dropout",
        "normalizer",
        "sparse_score_scale",
        "norm_first",
        "activation",
        "key_dim",
        "use_bias",
        "rms_norm",
        "gated",
    )

    def __init__(
        self,
        num_heads: int,
        feed_forward_width: int,
        dropout: float = 0.1,
        attention_dropout: float = 0.0,
        normalizer: Normalizer = "softmax",
        sparse_score_scale: float = 0.25,
        norm_first: bool = False,
        activation: str = "relu",
        *,
        key_dim: int | None = None,
        use_bias: bool = True,
        rms_norm: bool = False,
        gated: bool = False,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.num_heads, self.feed_forward_width = num_heads, feed_forward_width
        self.dropout, self.attention_dropout = dropout, attention_dropout
        self.normalizer, self.sparse_score_scale = normalizer, sparse_score_scale
        self.norm_first, self.activation = norm_first, activation
        self.key_dim, self.use_bias, self.rms_norm, self.gated = key_dim, use_bias, rms_norm, gated
        self.self_attention = self._attention("self_attention", normalizer)
        self.drop = Dropout(dropout, dtype=self.dtype_policy)

    def _attention(self, name: str, normalizer: Normalizer) -> MultiHeadAttention:
        return MultiHeadAttention(
            self.num_heads,
            self.key_dim,
            use_bias=self.use_bias,
            dropout=self.attention_dropout,
            normalizer=normalizer,
            score_scale=1.0 if alpha_of(normalizer) == 1 else self.sparse_score_scale,
            name=name,
            dtype=self.dtype_policy,
        )

    def _build_shared(self, shape: Shape) -> None:
        width, inner = feature_width(shape), self.feed_forward_width
        self.self_attention.build(shape)
        dense = functools.partial(self.dense, use_bias=self.use_bias)
        activation = gelu_tanh if self.activation == "gelu_tanh" else self.activation
        self.self_norm = self._norm("self_norm", width)
        self.expand = dense("expand", width, inner, activation=activation)
        self.contract = dense("contract", inner, width, kernel_initializer=small_start())
        self.feed_forward_norm = self._norm("feed_forward_norm", width)
        if self.gated:
            self.gate = dense("gate", width, inner)

    def _norm(self, name: str, width: int) -> keras.Layer:
        return layer_norm(name, width, self.dtype_policy, self.rms_norm)

    def _add_and_norm(
        self, sublayer: Callable[[Tensor], Any], norm: keras.Layer, inputs: Tensor, training: bool
    ) -> tuple[Tensor, Any]:
        """LayerNorm(x + Sublayer(x)), or its pre-norm form, and the sublayer's second result."""
        change, extra = sublayer(norm(inputs) if self.norm_first else inputs)
        outputs = inputs + self.drop(change, training=training)
        return outputs if self.norm_first else norm(outputs), extra

    def _feed_forward(self, inputs: Tensor, training: bool) -> Tensor:
        """FFN(x) = ReLU(x W1 + b1) W2 + b2, with its residual and norm."""

        def network(x: Tensor) -> tuple[Tensor, None]:
            inner = self.expand(x) * self.gate(x) if self.gated else self.expand(x)
            return self.contract(inner), None

        return self._add_and_norm(network, self.feed_forward_norm, inputs, training)[0]


@serializable
class EncoderBlock(_Block):
    """Self-attention, then a feed-forward network, on [batch, time, width].

    Args:
        num_heads: The number of attention heads.
        feed_forward_width: The inner width of the feed-forward network.
        dropout: The rate on each sublayer's output.
        attention_dropout: The rate on the attention weights.
        normalizer: "softmax", "entmax15", "sparsemax", or an alpha from 1 to 2.
        sparse_score_scale: The `score_scale` of each attention that is not softmax.
        norm_first: Pre-norm, instead of the paper's post-norm.
        activation: The name of the feed-forward network's activation, or "gelu_tanh".
        key_dim: The width of a head; by default the input's width over `num_heads`.
        use_bias: Whether the projections have biases.
        rms_norm: Normalise by the root mean square alone.
        gated: Multiply the feed-forward network's inner units by a second, linear set.

    Call arguments:
        inputs: [batch, time, width].
        return_attention_scores: Also return the weights [batch, heads, time, time].
        attention_bias: Added to the scores; broadcasts to [batch, heads, time, time].
        attention_mask: [batch, time, time]; True means attend.

    >>> block = EncoderBlock(num_heads=2, feed_forward_width=16, normalizer="sparsemax")
    >>> outputs, weights = block(ops.ones((1, 5, 8)), return_attention_scores=True)
    >>> tuple(outputs.shape), tuple(weights.shape)
    ((1, 5, 8), (1, 2, 5, 5))
    """

    def build(self, input_shape: Shape) -> None:
        self._build_shared(input_shape)

    def call(
        self,
        inputs: Tensor,
        mask: Tensor = None,
        training: bool = False,
        return_attention_scores: bool = False,
        attention_bias: Tensor = None,
        attention_mask: Tensor = None,
    ) -> Tensor:
        allowed = all_of(key_mask_of(mask), attention_mask)

        def attend(x: Tensor) -> tuple[Tensor, Tensor]:
            memory = self.self_attention.keys_and_values(x)
            return self.self_attention.attend(x, memory, allowed, training, attention_bias)

        hidden, weights = self._add_and_norm(attend, self.self_norm, inputs, training)
        outputs = self._feed_forward(hidden, training)
        return (outputs, weights) if return_attention_scores else outputs

    def compute_output_spec(self, inputs: Tensor, **kwargs: Any) -> Tensor:
        return self.self_attention.compute_output_spec(inputs, **kwargs)


@serializable
class DecoderBlock(_Block):
    """Causal self-attention, attention over `memory`, then a feed-forward network.

    Takes the arguments of `EncoderBlock`, and `cross_normalizer` for the attention over the
    memory, which defaults to `normalizer`.

    Call arguments:
        inputs: [batch, time, width].
        memory: The encoder's output, [batch, source time, any width].
        return_attention_scores: Also return the weights [batch, heads, time, source time].
        attention_bias: Added to the self-attention's scores.
        attention_mask, cross_attention_mask: [batch, time, time] and [batch, time, source time];
            True means attend.

    >>> block = DecoderBlock(num_heads=2, feed_forward_width=16, cross_normalizer="entmax15")
    >>> tuple(block(ops.ones((1, 3, 8)), ops.ones((1, 5, 6))).shape)
    (1, 3, 8)
    """

    arguments = (*_Block.arguments, "cross_normalizer")

    def __init__(self, *args: Any, cross_normalizer: Normalizer | None = None, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.cross_normalizer = cross_normalizer
        self.cross_attention = self._attention(
            "cross_attention", cross_normalizer or self.normalizer
        )

    def build(self, inputs_shape: Shape, memory_shape: Shape) -> None:
        self._build_shared(inputs_shape)
        self.cross_attention.build(inputs_shape, memory_shape)
        self.cross_norm = self._norm("cross_norm", feature_width(inputs_shape))

    def call(
        self,
        inputs: Tensor,
        memory: Tensor,
        inputs_mask: Tensor = None,
        memory_mask: Tensor = None,
        return_attention_scores: bool = False,
        training: bool = False,
        attention_bias: Tensor = None,
        attention_mask: Tensor = None,
        cross_attention_mask: Tensor = None,
    ) -> Tensor:
        length = ops.shape(inputs)[1]
        mask = all_of(causal_mask(length, length), key_mask_of(inputs_mask), attention_mask)
        source_mask = all_of(key_mask_of(memory_mask), cross_attention_mask)
        source = self.cross_attention.keys_and_values(memory)
        outputs, weights, _ = self.transform(
            inputs, lambda new: new, mask, source, source_mask, training, attention_bias
        )
        return (outputs, weights) if return_attention_scores else outputs

    def transform(
        self,
        inputs: Tensor,
        remember: Callable[[KeysAndValues], KeysAndValues],
        self_mask: Tensor,
        source: Attended,
        source_mask: Tensor,
        training: bool = False,
        self_bias: Tensor = None,
    ) -> tuple[Tensor, Tensor, KeysAndValues]:
        """The block itself, for whole sequences and for cached steps alike.

        `remember` turns the inputs' own keys and values into all that they may attend to.
        Returns the outputs, the weights over the source, and what `remember` gave.
        """

        def attend_to_target(x: Tensor) -> tuple[Tensor, KeysAndValues]:
            seen = remember(self.self_attention.keys_and_values(x))
            return self.self_attention.attend(x, seen, self_mask, training, self_bias)[0], seen

        def attend_to_source(x: Tensor) -> tuple[Tensor, Tensor]:
            return self.cross_attention.attend(x, source, source_mask, training)

        hidden, seen = self._add_and_norm(attend_to_target, self.self_norm, inputs, training)
        hidden, weights = self._add_and_norm(attend_to_source, self.cross_norm, hidden, training)
        return self._feed_forward(hidden, training), weights, seen

    def compute_output_shape(self, inputs_shape: Shape, memory_shape: Shape) -> Shape:  # type: ignore[override]
        return inputs_shape

    def compute_output_spec(self, inputs: Tensor, memory: Tensor, **kwargs: Any) -> Tensor:
        return self.cross_attention.compute_output_spec(inputs, memory, **kwargs)
