"""Scores weights on the dev set, with greedy search in float32."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from optimized_transformer import scoring
from optimized_transformer.config import updated
from optimized_transformer.data.prepared import PreparedData
from optimized_transformer.models import load_model
from optimized_transformer.runs import Run
from optimized_transformer.training.board import Board
from optimized_transformer.translator import Translator

_SAMPLES = 8
_ATTENTION_MAPS = 2


class Validator:
    """Has a model of its own, outside the strategy, so that only the chief need run it."""

    def __init__(self, run: Run, data: PreparedData):
        self.run = run
        self.sources, self.references = data.read_set("dev")
        if data.manifest.settings.lowercase:
            self.references = [reference.lower() for reference in self.references]
        self.translator: Translator | None = None
        self.hypotheses: list[str] = []

    def score(self, weights: Mapping[str, np.ndarray]) -> dict[str, Any]:
        if self.translator:
            self.translator.model.assign_weights(weights)
        else:
            greedy = updated(self.run.info.settings.decoding, {"beam_size": 1, "batch_size": 64})
            self.translator = Translator(load_model(self.run, weights), self.run.languages, greedy)
        self.hypotheses = self.translator.translate(self.sources, split=False)
        return scoring.score(self.hypotheses, [self.references], self.run.languages.target_language)

    def show(self, board: Board, step: int) -> None:
        """Logs samples and attention maps of the weights that were scored last."""
        assert self.translator
        rows = list(zip(self.sources, self.references, self.hypotheses, strict=True))
        board.samples(step, rows[:_SAMPLES])
        if self.translator.model.has_attention:
            limit = min(32, self.translator.settings.max_source_length)
            lengths = map(len, self.run.languages.source.encode(self.sources[:100]))
            short = [s for s, n in zip(self.sources, lengths, strict=False) if s and n <= limit]
            for number, attention in enumerate(self.translator.attention(short[:_ATTENTION_MAPS])):
                board.attention(step, number, attention)
