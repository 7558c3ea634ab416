"""Gives texts to a model as they are, dividing those that are too long for it."""

import dataclasses
from collections.abc import Iterator, Sequence

from optimized_transformer.config import DecodingSettings
from optimized_transformer.errors import UserError
from optimized_transformer.store.language_pair import LanguagePair
from optimized_transformer.text.alignment import Link, link_words
from optimized_transformer.text.dividing import divide
from optimized_transformer.text.languages import uses_spaces
from optimized_transformer.text.lines import trim
from optimized_transformer.translation.batching import Engine, Found
from optimized_transformer.translation.results import Hypothesis, Translation, join

_SEED_STRIDE = 1_000_003  # Keeps the later samples of one seed from being those of the next.


@dataclasses.dataclass(frozen=True)
class Reader:
    engine: Engine
    languages: LanguagePair
    decoding: DecodingSettings
    n_best: int
    alignments: bool

    def translate(self, texts: Sequence[str]) -> list[Translation]:
        """A blank text gives a blank translation."""
        encoded = self._encode(texts)
        limit = self.decoding.max_source_length
        long = {
            text: list(divide(text, self._count_tokens, limit))
            for text, ids in encoded.items()
            if len(ids) > limit
        }
        parts = [text[start:end] for text, places in long.items() for start, end in places]
        short = {text: ids for text, ids in encoded.items() if text not in long}
        results = self._search(short | self._encode(parts))
        results |= {text: self._joined(text, places, results) for text, places in long.items()}
        return [results.get(text) or join(text, [], [""], 1) for text in texts]

    def draws(self) -> Iterator[Reader]:
        """A reader for each of `n_best` samples. Only the first is aligned."""
        for number in range(self.n_best):
            seed = (self.decoding.seed + number * _SEED_STRIDE) % 2**31
            decoding = self.decoding.model_copy(update={"seed": seed})
            yield Reader(self.engine, self.languages, decoding, 1, self.alignments and not number)

    def _encode(self, texts: Sequence[str]) -> dict[str, list[int]]:
        filled = [text for text in dict.fromkeys(texts) if trim(text)]
        return dict(zip(filled, self.languages.source.encode(filled), strict=True))

    def _count_tokens(self, text: str) -> int:
        return len(self.languages.source.encode([text])[0])

    def _search(self, sources: dict[str, list[int]]) -> dict[str, Translation]:
        # Some hypotheses may fall away, so a list is drawn from the whole beam.
        wanted = 1 if self.n_best == 1 else self.decoding.beam_size
        found = self.engine.search(list(sources.values()), self.decoding, wanted)
        target, results = self.languages.target, {}
        best_ids = [require_any(each)[0].ids for each in found]
        links = self._links(sources, best_ids) if self.alignments else [None] * len(found)
        for text, each, ids, own_links in zip(sources, found, best_ids, links, strict=True):
            hypotheses = [Hypothesis(target.decode(one.ids), one.score) for one in each]
            flags = [] if ids[-1] == target.symbols.end else ["truncated"]
            results[text] = Translation(text, hypotheses, 1, own_links, flags)
        return results

    def _links(self, sources: dict[str, list[int]], targets: list[list[int]]) -> list[list[Link]]:
        source, target = self.languages.source, self.languages.target
        maps = self.engine.attention(list(sources.values()), targets, self.decoding.batch_size)
        links = []
        for text, ids, attention in zip(sources, targets, maps, strict=True):
            spans, ends = source.encoded_spans(text), target.decoded_ends(ids)
            links.append(link_words(text, spans, target.decode(ids), ends, attention))
        return links

    def _joined(
        self, text: str, places: list[tuple[int, int]], results: dict[str, Translation]
    ) -> Translation:
        parts = [
            (start, results[text[start:end]]) for start, end in places if trim(text[start:end])
        ]
        space = " " if uses_spaces(self.languages.target_language) else ""
        joined = join(text, parts, ["", *[space] * (len(parts) - 1), ""], self.n_best)
        return dataclasses.replace(joined, flags=["divided", *joined.flags])


def require_any(found: list[Found]) -> list[Found]:
    if not found:
        raise UserError("the model gave no finite score: its weights are damaged")
    return found
