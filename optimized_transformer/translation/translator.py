"""Translates lines of real text with a trained run."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from optimized_transformer.config import MAX_TOKENS, DecodingSettings, updated
from optimized_transformer.errors import UserError
from optimized_transformer.models import TranslationModel
from optimized_transformer.store.language_pair import Glossary, LanguagePair
from optimized_transformer.store.runs import Run
from optimized_transformer.text.code_blocks import CodeBlocks
from optimized_transformer.text.layout import Layout, as_it_stands, lay_out
from optimized_transformer.text.lines import check_line, chunks, trim
from optimized_transformer.text.rulebook import Rulebook
from optimized_transformer.translation.batching import Engine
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
        model: TranslationModel,
        languages: LanguagePair,
        settings: DecodingSettings,
        glossary: Glossary = None,
    ):
        self.model, self.languages, self.settings = model, languages, settings
        self.engine = Engine(model)
        self.rules = languages.rules(glossary)

    @classmethod
    def load(
        cls, folder: os.PathLike[str] | str, *, glossary: Glossary = None, **settings: Any
    ) -> Self:
        """`glossary` maps source terms to their translations, or is a file that does."""
        run = Run.open(folder)
        decoding = updated(run.info.settings.decoding, settings)
        return cls(load_model(run), run.languages, decoding, glossary)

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
        decoding = updated(self.settings, settings)
        decoding.check_n_best(n_best)
        rules = self.rules if glossary is None else self.languages.rules(glossary)
        decoding.check_glossary(rules.glossary)
        alignments = alignments and self.model.has_attention
        reader = Reader(self.engine, self.languages, decoding, n_best, alignments)
        blocks = CodeBlocks() if split else None
        first_number = 1
        for batch in batches:
            lines = list(_checked(batch, first_number))
            first_number += len(lines)
            if decoding.text_rules:
                layouts = [_lay_out(line, rules, blocks) for line in lines]
                sentences = [one for layout in layouts for one in layout.sentences]
                translated = iter(translate_sentences(sentences, reader, rules))
            else:
                layouts = [as_it_stands(line) for line in lines]
                texts = [one.text for layout in layouts for one in layout.sentences]
                translated = iter(reader.translate(texts))
            results = []
            for line, layout in zip(lines, layouts, strict=True):
                parts = [(sentence.start, next(translated)) for sentence in layout.sentences]
                result = join(line, parts, layout.kept, n_best)
                results.append(
                    result if alignments else dataclasses.replace(result, alignment=None)
                )
            yield results
        if blocks:
            blocks.finish()

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        """The log-probability of each target; minus infinity where a sparse model rules it out."""
        if len(sources) != len(targets):
            raise UserError(f"{len(sources)} sources, but {len(targets)} targets")
        source_ids = self.languages.source.encode(list(_checked(sources)))
        target_ids = self.languages.target.encode(list(_checked(targets)))
        for number, pair in enumerate(zip(source_ids, target_ids, strict=True), 1):
            if max(map(len, pair)) > MAX_TOKENS:
                raise UserError(f"pair {number} is longer than the limit of {MAX_TOKENS} tokens")
        forced = self.engine.force(source_ids, target_ids, self.settings.batch_size)
        return [result.log_probability for result in forced]

    def attention(self, sentences: Sequence[str], **settings: Any) -> list[AttentionMap]:
        """Translates each sentence, and returns the last attention over it, averaged over heads."""
        decoding = updated(self.settings, settings)
        source, target = self.languages.source, self.languages.target
        sources = source.encode(list(_checked(sentences)))
        if (
            not all(map(trim, sentences))
            or max(map(len, sources), default=0) > decoding.max_source_length
        ):
            raise UserError(f"a sentence must have 1 to {decoding.max_source_length} tokens")
        if not self.model.has_attention:
            raise UserError("this model has no attention")
        targets = [require_any(found)[0].ids for found in self.engine.search(sources, decoding)]
        forced = self.engine.force(sources, targets, decoding.batch_size)
        return [
            AttentionMap(source.pieces(read), target.pieces(written), np.asarray(result.attention))
            for read, written, result in zip(sources, targets, forced, strict=True)
        ]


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
