"""The interface that training, search and export use."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import keras
import numpy as np
from keras import ops

from optimized_transformer.config import ModelSettings
from optimized_transformer.errors import UserError
from optimized_transformer.layers.base import Dense, built
from optimized_transformer.layers.dropout import Dropout
from optimized_transformer.layers.embedding import TiedEmbedding
from optimized_transformer.ops import Tensor, alpha_of
from optimized_transformer.ops.selection import take_rows
from optimized_transformer.ops.tensors import leading_sizes, merge_leading
from optimized_transformer.text.symbols import Symbols

type State = dict[str, Any]
"""Decoding state. With one beam, each tensor is a scalar or has a row for each hypothesis.
Only that axis, and any that starts empty, may change its size."""

_ROOT = "translation_model"  # The name scope under which every weight's path is the same.


class Memory(NamedTuple):
    """What the decoder knows of the source."""

    states: Any
    mask: Tensor  # [batch, source length]


class TranslationModel(keras.Model):
    """An encoder-decoder on token ids. Sentences end in the end symbol, and then padding.

    Called on (source, decoder input) it returns logits, so plain `compile` and `fit` train it
    on any backend, with a loss such as `EntmaxLoss(model.alpha, ignore_class=0)`.
    """

    has_attention = True

    def __init__(self, settings: ModelSettings, source: Symbols, target: Symbols, **kwargs: Any):
        super().__init__(**{"name": type(self).__name__} | kwargs)
        self.settings = settings
        # Plain attributes: Keras would wrap and track a tuple.
        object.__setattr__(self, "source", source)
        object.__setattr__(self, "target", target)
        self.alpha = alpha_of(settings.output)
        self.output_scale = 1.0 if self.alpha == 1 else settings.sparse_output_scale
        self.drop = Dropout(settings.dropout, dtype=self.dtype_policy)
        self.output_bias = None
        with keras.name_scope(_ROOT):
            self.create_layers()
            if not settings.tie_output:
                shape = (target.size, self.target_embedding.output_dim)
                self.output_embedding = TiedEmbedding(
                    *shape, name="output_embedding", dtype=self.dtype_policy
                )
            if settings.output_bias:
                self.output_bias = self.add_weight((target.size,), "zeros", name="output_bias")
        self.built = True

    def create_layers(self) -> None:
        """Makes the layers, among them the tables of `create_embeddings`."""
        raise NotImplementedError

    def encode(self, source: Tensor, training: bool = False) -> Memory:
        """Reads ids [batch, source length]."""
        raise NotImplementedError

    def decode_sequence(
        self, memory: Memory, inputs: Tensor, training: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """Teacher forcing on ids [batch, length].

        Returns hidden states [batch, length, width], and the last attention over the source,
        [batch, heads, length, source length], or None for a model that has none.
        """
        raise NotImplementedError

    def start(self, memory: Memory, beams: int, max_length: Tensor) -> State:
        """The state before the first of at most `max_length` steps."""
        raise NotImplementedError

    def step(
        self, tokens: Tensor, position: Tensor, state: State
    ) -> tuple[Tensor, Tensor | None, State]:
        """Reads ids [batch, beams]. Results are as in `decode_sequence`, with beams for length."""
        raise NotImplementedError

    def reorder(self, state: State, parents: Tensor) -> State:
        """Continues from the rows that `parents` names, in a state of one beam."""

        def follow(tensor: Tensor) -> Tensor:
            return take_rows(tensor, parents) if ops.ndim(tensor) else tensor

        return keras.tree.map_structure(follow, state)

    @property
    def output_layer(self) -> TiedEmbedding:
        return self.target_embedding if self.settings.tie_output else self.output_embedding

    def project(self, hidden: Tensor) -> Tensor:
        """Hidden states [..., width] to float32 logits [..., vocabulary]."""
        logits = ops.cast(self.output_layer(hidden * self.output_scale, reverse=True), "float32")
        if self.output_bias is None:
            return logits
        return logits + ops.cast(self.output_bias, "float32") * self.output_scale

    def decoder_inputs(self, target: Tensor) -> Tensor:
        """The target shifted right, behind the start symbol."""
        return ops.pad(target[:, :-1], ((0, 0), (1, 0)), constant_values=self.target.start)

    def call(self, inputs: tuple[Tensor, Tensor], training: bool = False) -> Tensor:
        source, decoder_inputs = inputs
        hidden, _ = self.decode_sequence(self.encode(source, training), decoder_inputs, training)
        return self.project(hidden)

    def create_embeddings(self, width: int, **options: Any) -> None:
        def embedding(name: str, symbols: Symbols) -> TiedEmbedding:
            return TiedEmbedding(symbols.size, width, name=name, dtype=self.dtype_policy, **options)

        self.target_embedding = embedding("target_embedding", self.target)
        shared = self.settings.share_embeddings
        self.source_embedding = (
            self.target_embedding if shared else embedding("source_embedding", self.source)
        )

    def dense(self, name: str, inputs: int, units: int, **kwargs: Any) -> keras.Layer:
        return built(Dense(units, name=name, dtype=self.dtype_policy, **kwargs), inputs)

    def named_weights(self) -> dict[str, keras.Variable]:
        """Each weight by a name that depends on the settings alone.

        Ours go by their paths. Keras numbers unnamed layers anew in each model, so the weights
        of a user's own layer or model go by their order in it.
        """
        if _is_users(self):
            return _by_order(self, "")
        named: dict[str, keras.Variable] = {}
        for layer in filter(_is_users, self.layers):
            named |= _by_order(layer, f"{layer.name}/")
        taken = set(map(id, named.values()))
        for weight in self.weights:
            if id(weight) not in taken:
                path = weight.path.rpartition(f"{_ROOT}/")[2]
                named[path.removeprefix(f"{self.name}/")] = weight
        if len(named) != len(self.weights):
            raise RuntimeError("Two weights have one path, so they cannot be stored by name")
        return named

    def assign_weights(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, weight in self.named_weights().items():
            array = arrays.get(name)
            if array is None or array.shape != tuple(weight.shape):
                raise UserError(f"the stored weights do not fit the model's settings at {name}")
            weight.assign(array)

    def get_config(self) -> dict[str, Any]:
        return {
            "settings": self.settings.model_dump(),
            "source": self.source._asdict(),
            "target": self.target._asdict(),
            "dtype": self.dtype_policy.name,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        source, target = Symbols(**config["source"]), Symbols(**config["target"])
        return cls(ModelSettings(**config["settings"]), source, target, dtype=config["dtype"])


def _is_users(layer: keras.Layer) -> bool:
    return type(layer).__module__.partition(".")[0] not in ("optimized_transformer", "keras")


def _by_order(layer: keras.Layer, prefix: str) -> dict[str, keras.Variable]:
    return {f"{prefix}weight_{index}": weight for index, weight in enumerate(layer.weights)}


def merge_beams(tensor: Tensor) -> Tensor:
    """[batch, beams, width] -> [batch * beams, width]"""
    return merge_leading(tensor)


def split_beams(tensor: Tensor, beams: int) -> Tensor:
    """[batch * beams, width] -> [batch, beams, width]"""
    (rows,) = leading_sizes(tensor, 1)  # An unknown size stays -1.
    return ops.reshape(tensor, (rows // beams, beams, tensor.shape[-1]))
