"""RNNSearch (Bahdanau et al. 2014): a bidirectional GRU, additive attention, maxout."""

from keras import ops

from optimized_transformer.layers.base import built
from optimized_transformer.layers.recurrent import GRU, States
from optimized_transformer.models.base import (
    Memory,
    State,
    TranslationModel,
    merge_beams,
    split_beams,
)
from optimized_transformer.ops import Tensor, alpha_of, entmax, serializable
from optimized_transformer.ops.scanning import scan


@serializable
class RNNSearch(TranslationModel):
    def create_layers(self) -> None:
        width, embedding_width = self.settings.width, self.settings.embedding_width
        self.create_embeddings(embedding_width, scale=embedding_width**0.5)
        policy = self.dtype_policy
        self.encoder = built(GRU(width, 2, name="encoder", dtype=policy), embedding_width)
        self.first_state = self.dense("first_state", width, width, activation="tanh")
        self.to_key = self.dense("key", 2 * width, width)
        self.to_query = self.dense("query", width, width, use_bias=False)
        self.score_vector = self.add_weight((width,), "glorot_uniform", name="score_vector")
        self.decoder = built(GRU(width, name="decoder", dtype=policy), embedding_width)
        self.context_product = self.dense("context", 2 * width, 3 * width, use_bias=False)
        # One map of [state; context; previous word] is the sum of a map of each.
        self.readout = self.dense("readout", 3 * width + embedding_width, 2 * embedding_width)

    def encode(self, source: Tensor, training: bool = False) -> Memory:
        mask = ops.not_equal(source, self.source.pad)
        embedded = self.drop(self.source_embedding(source, training=training), training=training)
        annotations, _ = self.encoder(embedded, mask=mask)
        return Memory((annotations, self.to_key(annotations)), mask)

    def attend(self, memory: Memory, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Weights from v . tanh(W s + U h), and their context, for s [batch, beams, width]."""
        annotations, keys = memory.states
        query = split_beams(self.to_query(merge_beams(hidden)), ops.shape(hidden)[1])
        energy = ops.tanh(query[:, :, None] + keys[:, None])
        scores = ops.sum(energy * ops.cast(self.score_vector, energy.dtype), axis=-1)
        alpha = alpha_of(self.settings.cross_attention)
        weights = entmax(scores, mask=memory.mask[:, None], alpha=alpha)
        return ops.matmul(weights, annotations), weights

    def _advance(
        self, memory: Memory, word_product: Tensor, hidden: Tensor, beams: int
    ) -> tuple[Tensor, Tensor]:
        """Returns the next state and the context that fed it, each [batch * beams, ...]."""
        context = merge_beams(self.attend(memory, split_beams(hidden, beams))[0])
        hidden, _ = self.decoder.transition(word_product + self.context_product(context), [hidden])
        return hidden, context

    def _first_state(self, memory: Memory) -> Tensor:
        return self.first_state(memory.states[0][:, 0, self.settings.width :])

    def _maxout(self, parts: list[Tensor], training: bool = False) -> Tensor:
        features = self.drop(ops.concatenate(parts, axis=-1), training=training)
        return ops.maximum(*ops.split(self.readout(features), 2, axis=-1))

    def decode_sequence(
        self, memory: Memory, inputs: Tensor, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        def advance(_: Tensor, word: Tensor, states: States, read: States) -> tuple[Tensor, States]:
            hidden, context = self._advance(Memory(read, memory.mask), word, states[0], beams=1)
            return ops.concatenate([hidden, context], axis=-1), [hidden]

        words = self.drop(self.target_embedding(inputs, training=training), training=training)
        first = self._first_state(memory)
        products = ops.swapaxes(self.decoder.input_product(words), 0, 1)
        weights = [self.score_vector, self.decoder.recurrent_kernel]
        weights += self.to_query.weights + self.context_product.weights
        features = ops.swapaxes(scan(advance, products, [first], memory.states, weights)[0], 0, 1)
        before = ops.concatenate([first[:, None], features[:, :-1, : self.settings.width]], axis=1)
        return self._maxout([features, words], training), self.attend(memory, before)[1][:, None]

    def start(self, memory: Memory, beams: int, max_length: Tensor) -> State:
        return {"memory": memory, "rows": ops.repeat(self._first_state(memory), beams, axis=0)}

    def step(self, tokens: Tensor, position: Tensor, state: State) -> tuple[Tensor, Tensor, State]:
        beams, memory = tokens.shape[1], state["memory"]
        words = merge_beams(self.target_embedding(tokens))
        product = self.decoder.input_product(words)
        hidden, context = self._advance(memory, product, state["rows"], beams)
        weights = self.attend(memory, split_beams(state["rows"], beams))[1]
        output = split_beams(self._maxout([hidden, context, words]), beams)
        return output, weights[:, None], state | {"rows": hidden}
