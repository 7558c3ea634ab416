"""The corpora that a run trains on, and which of them gives each batch."""

import dataclasses
import hashlib
import math
from collections.abc import Sequence
from typing import Any, Self

from optimized_transformer.data.prepared import PreparedData
from optimized_transformer.errors import UserError
from optimized_transformer.store.language_pair import LanguagePair
from optimized_transformer.store.runs import Folders, listed

_WHOLE = 2**20  # Shares are whole numbers, so that Python and TensorFlow count alike.


@dataclasses.dataclass(frozen=True)
class Mixture:
    corpora: list[PreparedData]
    shares: list[int]

    @classmethod
    def open(cls, folders: Folders, weights: Sequence[float] | None = None) -> Self:
        """Without `weights`, each corpus weighs as much as its target tokens."""
        first, *others = corpora = list(map(PreparedData.open, listed(folders)))
        for data in others:
            first.languages.require_same(data.languages, first.folder, data.folder)
        if len({data.manifest.fingerprint for data in corpora}) < len(corpora):
            raise UserError("the same data is given twice; give it once, with a larger weight")
        if weights is None:
            weights = [data.target_tokens() for data in corpora]
        if len(weights) != len(corpora):
            raise UserError(f"{len(corpora)} corpora need as many weights, got {len(weights)}")
        if not (min(weights) > 0 and math.isfinite(total := sum(weights))):
            raise UserError("each weight must be a number above zero")
        return cls(corpora, [max(1, round(weight / total * _WHOLE)) for weight in weights])

    @property
    def languages(self) -> LanguagePair:
        return self.corpora[0].languages

    @property
    def origin(self) -> str:
        return " and ".join(data.manifest.corpus for data in self.corpora)

    @property
    def fingerprint(self) -> str:
        own = [data.manifest.fingerprint for data in self.corpora]
        if len(own) == 1:
            return own[0]
        return hashlib.sha256(repr((own, self.shares)).encode()).hexdigest()

    @property
    def pairs(self) -> int:
        return sum(data.manifest.kept for data in self.corpora)

    def names(self) -> list[str]:
        """The folders' names, numbered if any two are alike."""
        names = [data.folder.resolve().name for data in self.corpora]
        if len(set(names)) < len(names):
            return [f"{name}-{number}" for number, name in enumerate(names, 1)]
        return names

    def batches_from_each(self, batches: Any) -> list[Any]:
        """How many of a run's first `batches` each corpus gives. They take turns, evenly spread.

        `batches` is an int, or a tensor of int64.
        """
        counts = []
        for index, share in enumerate(self.shares):
            counts.append(batches * share // sum(self.shares[index:]))
            batches = batches - counts[-1]
        return counts
