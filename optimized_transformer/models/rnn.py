"""The plain encoder-decoder of Sutskever et al. (2014): stacked LSTMs, no attention."""

from keras import ops

from optimized_transformer.layers.base import built
from optimized_transformer.layers.recurrent import LSTM
from optimized_transformer.models.base import (
    Memory,
    State,
    TranslationModel,
    merge_beams,
    split_beams,
)
from optimized_transformer.ops import Tensor, serializable


@serializable
class RNNEncoderDecoder(TranslationModel):
    """The encoder reads the source backwards, and its last states start the decoder."""

    has_attention = False

    def create_layers(self) -> None:
        width, embedding_width = self.settings.width, self.settings.embedding_width
        self.create_embeddings(embedding_width, scale=embedding_width**0.5)

        def stack(name: str) -> list[LSTM]:
            input_widths = [embedding_width] + [width] * (self.settings.encoder_layers - 1)
            return [
                built(LSTM(width, name=f"{name}_{i}", dtype=self.dtype_policy), inputs)
                for i, inputs in enumerate(input_widths)
            ]

        self.encoder, self.decoder = stack("encoder"), stack("decoder")
        self.readout = self.dense("readout", width, embedding_width)

    def encode(self, source: Tensor, training: bool = False) -> Memory:
        mask = ops.not_equal(source, self.source.pad)
        hidden = self.source_embedding(ops.flip(source, 1), training=training)
        last_states = []
        for lstm in self.encoder:
            hidden, states = lstm(self.drop(hidden, training=training), mask=ops.flip(mask, 1))
            last_states.append(list(states))
        return Memory(last_states, mask)

    def decode_sequence(
        self, memory: Memory, inputs: Tensor, training: bool = False
    ) -> tuple[Tensor, None]:
        hidden = self.target_embedding(inputs, training=training)
        for lstm, states in zip(self.decoder, memory.states, strict=True):
            hidden, _ = lstm(self.drop(hidden, training=training), states=states)
        return self.readout(self.drop(hidden, training=training)), None

    def start(self, memory: Memory, beams: int, max_length: Tensor) -> State:
        return {"rows": [[ops.repeat(s, beams, axis=0) for s in layer] for layer in memory.states]}

    def step(self, tokens: Tensor, position: Tensor, state: State) -> tuple[Tensor, None, State]:
        hidden, rows = merge_beams(self.target_embedding(tokens)), []
        for lstm, states in zip(self.decoder, state["rows"], strict=True):
            hidden, states = lstm.step(hidden, states)
            rows.append(states)
        return split_beams(self.readout(hidden), tokens.shape[1]), None, {"rows": rows}
