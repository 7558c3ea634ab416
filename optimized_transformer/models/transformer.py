"""The Transformer, with the paper's position coding and normalisers as settings."""

import functools
import inspect
from collections.abc import Callable

import keras
from keras import ops

from optimized_transformer.errors import UserError
from optimized_transformer.layers.attention import KeysAndValues
from optimized_transformer.layers.base import built
from optimized_transformer.layers.blocks import DecoderBlock, EncoderBlock, layer_norm
from optimized_transformer.layers.positions import (
    BiLSTMPositionEncoding,
    CausalLSTMPositionEncoding,
    SinusoidalPositionEncoding,
)
from optimized_transformer.layers.relative import RelativePositionBias
from optimized_transformer.models.base import (
    Memory,
    State,
    TranslationModel,
    merge_beams,
    split_beams,
)
from optimized_transformer.models.caches import Sources, extended
from optimized_transformer.models.packed import Sentences
from optimized_transformer.models.registered import registered_class
from optimized_transformer.ops import Tensor, serializable


class _NoPositions(keras.layers.Identity):
    def start(self, rows: Tensor) -> list[Tensor]:
        return []

    def step(
        self, inputs: Tensor, position: Tensor, state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        return inputs, state


POSITION_CODERS: dict[str, Callable[..., keras.Layer]] = {
    "sinusoid": lambda settings, **common: SinusoidalPositionEncoding(
        settings.interleaved_sinusoids, **common
    ),
    "bilstm": lambda _, **common: BiLSTMPositionEncoding(**common),
    "bilstm_residual": lambda _, **common: BiLSTMPositionEncoding(residual=True, **common),
    "lstm": lambda _, **common: CausalLSTMPositionEncoding(**common),
    "lstm_residual": lambda _, **common: CausalLSTMPositionEncoding(residual=True, **common),
    "relative": lambda _, **common: _NoPositions(**common),  # Attention gets a bias instead.
}


@serializable
class Transformer(TranslationModel):
    def create_layers(self) -> None:
        settings, width = self.settings, self.settings.width
        self.create_embeddings(width, scale=width**0.5 if settings.scale_embeddings else 1.0)
        self.source_positions = self._position_coder("source_positions", settings.source_positions)
        self.target_positions = self._position_coder("target_positions", settings.target_positions)
        self.source_bias = self._relative_bias(
            "source_bias", settings.source_positions, causal=False
        )
        self.target_bias = self._relative_bias(
            "target_bias", settings.target_positions, causal=True
        )
        shared = {
            "key_dim": settings.head_width or None,
            "use_bias": settings.biases,
            "rms_norm": settings.rms_norm,
            "gated": settings.gated,
            "num_heads": settings.heads,
            "feed_forward_width": settings.feed_forward_width,
            "dropout": settings.dropout,
            "attention_dropout": settings.attention_dropout,
            "sparse_score_scale": settings.sparse_attention_scale,
            "norm_first": settings.norm == "pre",
            "activation": settings.activation,
            "dtype": self.dtype_policy,
        }
        encoder_block = functools.partial(EncoderBlock, **shared)
        decoder_block = functools.partial(
            DecoderBlock, cross_normalizer=settings.cross_attention, **shared
        )
        self.encoder = [
            built(encoder_block(normalizer=settings.encoder_attention, name=f"encoder_{i}"), width)
            for i in range(settings.encoder_layers)
        ]
        self.decoder = [
            decoder_block(normalizer=settings.decoder_attention, name=f"decoder_{i}")
            for i in range(settings.decoder_layers)
        ]
        for block in self.decoder:
            block.build((None, None, width), (None, None, width))
        self.encoder_norm = self._final_norm("encoder_norm")
        self.decoder_norm = self._final_norm("decoder_norm")

    def _position_coder(self, name: str, kind: str) -> keras.Layer:
        width, common = self.settings.width, {"name": name, "dtype": self.dtype_policy}
        if kind in POSITION_CODERS:
            return built(POSITION_CODERS[kind](self.settings, **common), width)
        coder = registered_class(kind, keras.Layer)(**common)
        can_step = hasattr(coder, "start") and hasattr(coder, "step")
        if name == "target_positions" and not can_step:
            raise UserError(f"{kind} needs the methods start and step to code target positions")
        coder(ops.zeros((1, 2, width), self.compute_dtype))  # Builds the layers inside it too.
        return coder

    def _relative_bias(self, name: str, kind: str, causal: bool) -> keras.Layer | None:
        """One for all the layers of a side."""
        if kind != "relative":
            return None
        settings = self.settings
        sizes = (settings.heads, settings.relative_buckets, settings.relative_max_distance)
        return RelativePositionBias(*sizes, causal, name=name, dtype=self.dtype_policy)

    def _final_norm(self, name: str) -> keras.Layer:
        if self.settings.norm == "pre":
            return layer_norm(name, self.settings.width, self.dtype_policy, self.settings.rms_norm)
        return keras.layers.Identity(name=name, dtype=self.dtype_policy)

    def encode(self, source: Tensor, training: bool = False) -> Memory:
        return self._encode(source, training)

    def decode_sequence(
        self, memory: Memory, inputs: Tensor, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        return self._decode(memory, inputs, training)

    def read_packed(
        self, source: Tensor, target: Tensor, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        """As `decode_sequence`, for rows of several pairs. Each is read as if it were alone."""
        sources = Sentences.of(source, self.source.end)
        targets = Sentences.of(target, self.target.end)
        memory = self._encode(
            source, training, sources.positions(), attention_mask=sources.shared_with(sources)
        )
        positions = targets.positions()
        inputs = ops.where(positions == 0, self.target.start, self.decoder_inputs(target))
        masks = {
            "attention_mask": targets.shared_with(targets),
            "cross_attention_mask": targets.shared_with(sources),
        }
        return self._decode(memory, inputs, training, positions, **masks)

    def _encode(
        self, source: Tensor, training: bool, positions: Tensor = None, **masks: Tensor
    ) -> Memory:
        mask = ops.not_equal(source, self.source.pad)
        hidden = self.source_embedding(source, training=training)
        # Padding comes last, so neither sinusoids nor a packed row's coder need be told of it.
        needs_mask = self.settings.source_positions != "sinusoid" and positions is None
        hidden = _code_positions(
            self.source_positions, hidden, mask if needs_mask else None, training, positions
        )
        hidden = self.drop(hidden, training=training)
        bias = _bias_within(self.source_bias, source)
        for block in self.encoder:
            hidden = block(hidden, mask=mask, training=training, attention_bias=bias, **masks)
        return Memory(self.encoder_norm(hidden), mask)

    def _decode(
        self,
        memory: Memory,
        inputs: Tensor,
        training: bool,
        positions: Tensor = None,
        **masks: Tensor,
    ) -> tuple[Tensor, Tensor]:
        hidden = self.target_embedding(inputs, training=training)
        hidden = _code_positions(self.target_positions, hidden, None, training, positions)
        hidden = self.drop(hidden, training=training)
        bias = _bias_within(self.target_bias, inputs)
        for block in self.decoder:
            hidden, attention = block(
                hidden,
                memory.states,
                memory_mask=memory.mask,
                return_attention_scores=True,
                training=training,
                attention_bias=bias,
                **masks,
            )
        return self.decoder_norm(hidden), attention

    def start(self, memory: Memory, beams: int, max_length: Tensor) -> State:
        batch, depth = ops.shape(memory.mask)[0], self.decoder[0].self_attention.head_width
        layers = [block.cross_attention.keys_and_values(memory.states) for block in self.decoder]
        empty = ops.zeros((batch * beams, self.settings.heads, 0, depth), self.compute_dtype)
        return {
            "sources": Sources.of(layers, memory.mask, beams),
            "caches": [KeysAndValues(empty, empty) for _ in self.decoder],
            "rows": self.target_positions.start(batch * beams),
        }

    def step(self, tokens: Tensor, position: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        beams, sources = tokens.shape[1], state["sources"]
        embedded = merge_beams(self.target_embedding(tokens))
        hidden, rows = self.target_positions.step(embedded, position, state["rows"])
        hidden = hidden[:, None]  # [rows, 1, width]

        offsets = ops.arange(position + 1, dtype="int32") - position
        bias = self.target_bias and self.target_bias(offsets[None])
        caches = []
        for block, cache, source in zip(
            self.decoder, state["caches"], sources.shared(), strict=True
        ):
            remember = functools.partial(extended, cache)
            hidden, attention, cache = block.transform(
                hidden, remember, None, source, None, self_bias=bias
            )
            caches.append(cache)
        hidden = split_beams(self.decoder_norm(hidden)[:, 0], beams)
        by_beam = ops.reshape(attention, (-1, beams, self.settings.heads, ops.shape(attention)[-1]))
        return hidden, ops.swapaxes(by_beam, 1, 2), state | {"caches": caches, "rows": rows}

    def reorder(self, state: State, parents: Tensor) -> State:
        own = super().reorder({name: state[name] for name in ("caches", "rows")}, parents)
        return own | {"sources": state["sources"].following(parents)}


def _bias_within(bias: keras.Layer | None, ids: Tensor) -> Tensor:
    places = ops.arange(ops.shape(ids)[1], dtype="int32")
    return bias and bias(places - places[:, None])


def _code_positions(
    coder: keras.Layer, inputs: Tensor, mask: Tensor, training: bool, positions: Tensor
) -> Tensor:
    """Calls a coder with those of the other arguments that it takes."""
    takes = inspect.signature(coder.call).parameters
    offered = {"mask": mask, "training": training}
    if positions is not None:
        offered["positions"] = positions
    return coder(inputs, **{name: value for name, value in offered.items() if name in takes})
