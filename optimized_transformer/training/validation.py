"""Scores weights on each dev set, with greedy search in float32."""

import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np

from optimized_transformer.config import updated
from optimized_transformer.data.mixture import Mixture
from optimized_transformer.evaluation import scoring
from optimized_transformer.store.runs import Run
from optimized_transformer.translation.loading import load_model
from optimized_transformer.translation.translator import AttentionMap, Translator

METRICS = ("bleu", "chrf", "length_ratio")
_GREEDY = {"beam_size": 1, "batch_size": 32, "precision": "float32", "sample": False}
_SAMPLES = 8
_ATTENTION_MAPS = 2


class Validator:
    """Has a model of its own, outside the strategy, so that only the chief need run it."""

    def __init__(self, run: Run, data: Mixture):
        self.run, self.shares = run, data.shares
        self.sets: dict[str, tuple[list[str], list[str]]] = {}
        for name, corpus in zip(data.names(), data.corpora, strict=True):
            sources, references = corpus.read_set("dev")
            if run.languages.target.lowercases:
                references = [reference.lower() for reference in references]
            self.sets[name] = sources, references
        self.translator: Translator | None = None
        self.samples: list[tuple[str, str, str]] = []
        """A few (source, reference, translation) of the weights that were scored last."""

    def score(self, weights: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """The corpora's scores, weighted as in training, and if several, each one's "by_corpus"."""
        translator, languages = self._translator_with(weights), self.run.languages
        each, self.samples = {}, []
        for name, (sources, references) in self.sets.items():
            hypotheses = translator.translate(sources, split=False)
            each[name] = scoring.score(hypotheses, [references], languages.target_language)
            self.samples += zip(sources[:_SAMPLES], references, hypotheses, strict=False)
        first, *others = each.values()
        means = {
            metric: statistics.fmean([scores[metric] for scores in each.values()], self.shares)
            for metric in METRICS
        }
        return first | means | {"by_corpus": each if others else {}}

    def _translator_with(self, weights: Mapping[str, np.ndarray]) -> Translator:
        if self.translator:
            self.translator.model.assign_weights(weights)
        else:
            greedy = updated(self.run.info.settings.decoding, _GREEDY)
            self.translator = Translator(
                [load_model(self.run, weights)], self.run.languages, greedy
            )
        return self.translator

    def attention_maps(self) -> list[AttentionMap]:
        """Of a few short sentences, with the weights that were scored last."""
        if not self.translator or not self.translator.model.has_attention:
            return []
        limit = min(32, self.translator.settings.max_source_length)
        sources, _ = next(iter(self.sets.values()))
        lengths = map(len, self.run.languages.source.encode(sources[:100]))
        short = [s for s, n in zip(sources, lengths, strict=False) if s and n <= limit]
        return self.translator.attention(short[:_ATTENTION_MAPS])
