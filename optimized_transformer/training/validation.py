"""Scores weights on the dev set, with greedy search in float32."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from optimized_transformer.config import updated
from optimized_transformer.data.prepared import PreparedData
from optimized_transformer.evaluation import scoring
from optimized_transformer.store.runs import Run
from optimized_transformer.translation.loading import load_model
from optimized_transformer.translation.translator import AttentionMap, Translator

_GREEDY = {"beam_size": 1, "batch_size": 32, "precision": "float32"}
_SAMPLES = 8
_ATTENTION_MAPS = 2


class Validator:
    """Has a model of its own, outside the strategy, so that only the chief need run it."""

    def __init__(self, run: Run, data: PreparedData):
        self.run = run
        self.sources, self.references = data.read_set("dev")
        if run.languages.target.lowercases:
            self.references = [reference.lower() for reference in self.references]
        self.translator: Translator | None = None
        self.hypotheses: list[str] = []

    def score(self, weights: Mapping[str, np.ndarray]) -> dict[str, Any]:
        if self.translator:
            self.translator.model.assign_weights(weights)
        else:
            greedy = updated(self.run.info.settings.decoding, _GREEDY)
            self.translator = Translator(load_model(self.run, weights), self.run.languages, greedy)
        self.hypotheses = self.translator.translate(self.sources, split=False)
        return scoring.score(self.hypotheses, [self.references], self.run.languages.target_language)

    def samples(self) -> list[tuple[str, str, str]]:
        """A few (source, reference, translation) of the weights that were scored last."""
        return list(zip(self.sources[:_SAMPLES], self.references, self.hypotheses, strict=False))

    def attention_maps(self) -> list[AttentionMap]:
        """Of a few short sentences, with the weights that were scored last."""
        if not self.translator or not self.translator.model.has_attention:
            return []
        limit = min(32, self.translator.settings.max_source_length)
        lengths = map(len, self.run.languages.source.encode(self.sources[:100]))
        short = [s for s, n in zip(self.sources, lengths, strict=False) if s and n <= limit]
        return self.translator.attention(short[:_ATTENTION_MAPS])
