"""Translates lines of real text with a trained run."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from optimized_transformer.config import MAX_TOKENS, DecodingSettings
from optimized_transformer.errors import UserError
from optimized_transformer.models import TranslationModel
from optimized_transformer.store.language_pair import Glossary, LanguagePair
from optimized_transformer.store.runs import Folders, open_ensemble
from optimized_transformer.text.code_blocks import CodeBlocks
from optimized_transformer.text.layout import Layout, as_it_stands, lay_out
from optimized_transformer.text.lines import check_line, chunks, trim
from optimized_transformer.text.rulebook import Rulebook
from optimized_transformer.translation.batching import Engine
from optimized_transformer.translation.ids import Models
from optimized_transformer.translation.loading import load_model
from optimized_transformer.translation.reading import Reader, require_any
from optimized_transformer.translation.results import Translation, join
from optimized_transformer.translation.sentences import translate_sentences


class AttentionMap(NamedTuple):
    source: list[str]
    target: list[str]
    weights: np.ndarray  # [target pieces, source pieces]


class Translator:
    """Translates with a run: `Translator.load("runs/quickstart").translate(["你好。"])`.

    Translating takes a `glossary`, and decoding settings such as `beam_size`, as keywords.
    """

    def __init__(
        self,
        models: Models,
        languages: LanguagePair,
        settings: DecodingSettings,
        glossary: Glossary = None,
    ):
        self.languages, self.settings = languages, settings
        self.engine = Engine(models)
        self.has_attention = any(model.has_attention for model in models)
        self.rules = languages.rules(glossary)

    @classmethod
    def load(cls, folder: Folders, *, glossary: Glossary = None, **settings: Any) -> Self:
        """Loads a run or, from a list of runs, an ensemble with the first one's settings.

        `glossary` maps source terms to their translations, or is a file that does.
        """
        runs = open_ensemble(folder)
        decoding = runs[0].info.settings.decoding.changed(settings)
        return cls(list(map(load_model, runs)), runs[0].languages, decoding, glossary)

    @property
    def model(self) -> TranslationModel:
        """The Keras model; of an ensemble, the first."""
        return self.engine.models[0]

    def translate(self, lines: Iterable[str], *, split: bool = True, **settings: Any) -> list[str]:
        """One line out for each line in. `split=False` takes each line as one sentence."""
        return [result.text for result in self.stream(lines, split=split, **settings)]

    def translate_detailed(
        self, lines: Iterable[str], n_best: int = 1, *, alignments: bool = True, **options: Any
    ) -> list[Translation]:
        """As `translate`, with the n best texts, scores, word alignments and flags."""
        return list(self.stream(lines, n_best, alignments=alignments, **options))

    def stream(
        self, lines: Iterable[str], n_best: int = 1, **options: Any
    ) -> Iterator[Translation]:
        """As `translate_detailed`, lazily and in flat memory, and without alignments."""
        for results in self.stream_batches(chunks(_checked(lines)), n_best, **options):
            yield from results

    def stream_batches(
        self,
        batches: Iterable[Sequence[str]],
        n_best: int = 1,
        *,
        alignments: bool = False,
        split: bool = True,
        glossary: Glossary = None,
        **settings: Any,
    ) -> Iterator[list[Translation]]:
        """Translates one document, and answers each batch of its lines before it asks for more."""
        decoding = self.settings.changed(settings)
        decoding.check_n_best(n_best)
        rules = self.rules if glossary is None else self.languages.rules(glossary)
        decoding.check_glossary(rules.glossary)
        alignments = alignments and self.has_attention
        reader = Reader(self.engine, self.languages, decoding, n_best, alignments)
        blocks = CodeBlocks() if split else None
        first_number = 1
        for batch in batches:
            lines = list(_checked(batch, first_number))
            first_number += len(lines)
            layouts = [
                _lay_out(line, rules, blocks) if decoding.text_rules else as_it_stands(line)
                for line in lines
            ]
            if decoding.sample:
                draws = (_translate_lines(lines, layouts, one, rules) for one in reader.draws())
                yield list(map(_gathered, zip(*draws, strict=True)))
            else:
                yield _translate_lines(lines, layouts, reader, rules)
        if blocks:
            blocks.finish()

    def score(
        self, sources: Sequence[str], targets: Sequence[str], *, loss: bool = False
    ) -> list[float]:
        """The log-probability of each target; minus infinity where a sparse model rules it out.

        With `loss`, its Fenchel-Young loss per token, which is finite, and lower for a better pair.
        """
        if len(sources) != len(targets):
            raise UserError(f"{len(sources)} sources, but {len(targets)} targets")
        source_ids = self.languages.source.encode(list(_checked(sources)))
        target_ids = self.languages.target.encode(list(_checked(targets)))
        for number, pair in enumerate(zip(source_ids, target_ids, strict=True), 1):
            if max(map(len, pair)) > MAX_TOKENS:
                raise UserError(f"pair {number} is longer than the limit of {MAX_TOKENS} tokens")
        measure = self.engine.losses if loss else self.engine.log_probabilities
        return measure(source_ids, target_ids, self.settings.batch_size)

    def attention(self, sentences: Sequence[str], **settings: Any) -> list[AttentionMap]:
        """Translates each sentence, and returns the last attention over it, averaged over heads."""
        decoding = self.settings.changed(settings)
        source, target = self.languages.source, self.languages.target
        sources = source.encode(list(_checked(sentences)))
        if (
            not all(map(trim, sentences))
            or max(map(len, sources), default=0) > decoding.max_source_length
        ):
            raise UserError(f"a sentence must have 1 to {decoding.max_source_length} tokens")
        if not self.has_attention:
            raise UserError("this model has no attention")
        targets = [require_any(found)[0].ids for found in self.engine.search(sources, decoding)]
        maps = self.engine.attention(sources, targets, decoding.batch_size)
        return [
            AttentionMap(source.pieces(read), target.pieces(written), weights)
            for read, written, weights in zip(sources, targets, maps, strict=True)
        ]


def _translate_lines(
    lines: list[str], layouts: list[Layout], reader: Reader, rules: Rulebook
) -> list[Translation]:
    sentences = [one for layout in layouts for one in layout.sentences]
    if reader.decoding.text_rules:
        translated = iter(translate_sentences(sentences, reader, rules))
    else:
        translated = iter(reader.translate([one.text for one in sentences]))
    results = []
    for line, layout in zip(lines, layouts, strict=True):
        parts = [(sentence.start, next(translated)) for sentence in layout.sentences]
        result = join(line, parts, layout.kept, reader.n_best)
        results.append(result if reader.alignments else dataclasses.replace(result, alignment=None))
    return results


def _gathered(draws: Sequence[Translation]) -> Translation:
    """The samples of one line, in the order drawn, with the flags of them all."""
    flags = sorted({flag for one in draws for flag in one.flags})
    return dataclasses.replace(draws[0], n_best=[one.n_best[0] for one in draws], flags=flags)


def _lay_out(line: str, rules: Rulebook, blocks: CodeBlocks | None) -> Layout:
    """Without `blocks`, the line is one sentence and no part of a document."""
    if not blocks:
        return lay_out(line, rules, split=False)
    start, end = blocks.prose(line)
    return lay_out(line[start:end], rules).around(line[:start], line[end:].rstrip("\r\n"))


def _checked(lines: Iterable[str], first_number: int = 1) -> Iterator[str]:
    if isinstance(lines, str):
        raise TypeError("Expected a list of strings, got one string")
    for number, line in enumerate(lines, first_number):
        if not isinstance(line, str):
            raise TypeError(f"Expected strings, but line {number} is {type(line).__name__}")
        check_line(line, f"line {number}")
        yield line
