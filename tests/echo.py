"""The text pipeline around a stand-in for a model, which only rewrites what it is given."""

import dataclasses
import functools
import types
from unittest import mock

import tensorflow as tf

from optimized_transformer import Translator
from optimized_transformer.config import DecodingSettings
from optimized_transformer.interchange import string_ops
from optimized_transformer.interchange.text_graph import TextGraph, Translated
from optimized_transformer.store.language_pair import LanguagePair
from optimized_transformer.text.normalizing import source_replacements
from optimized_transformer.text.rules.rewriting import rewrite
from optimized_transformer.text.vocabulary import train_vocabulary
from optimized_transformer.translation.reading import Reader
from optimized_transformer.translation.results import Hypothesis, Translation

BRACKETS = (("(?s)^(.+)$", r"⟦\1⟧"),)
FORGETS = (("[0-9A-Za-z]", ""), *BRACKETS)


@functools.cache
def languages(source="zh", target="en", slots=True):
    text = ["我喜欢猫"] if source == "zh" else ["we like cats"]
    rules = source_replacements(source, target, False)
    vocabulary = train_vocabulary(text, 300, "source", rules, slots=slots)
    return LanguagePair(source, target, vocabulary, vocabulary)


@dataclasses.dataclass
class Echo:
    model: tuple = BRACKETS
    pair: LanguagePair = dataclasses.field(default_factory=languages)
    glossary: dict | None = None

    def detailed(self, lines, **options):
        def read(_, texts):
            outputs = (rewrite(text, self.model) if text else "" for text in texts)
            return [Translation("", [Hypothesis(text, 0)], 1, None, []) for text in outputs]

        model = types.SimpleNamespace(has_attention=False)
        translator = Translator([model], self.pair, DecodingSettings(), self.glossary)
        with mock.patch.object(Reader, "translate", read):
            return list(translator.stream(lines, **options))

    def python(self, lines, **options):
        return [result.text for result in self.detailed(lines, **options)]

    def graph(self, lines):
        model = self.model

        class Graph(TextGraph):
            def read(self, texts):
                no = tf.zeros_like(texts, tf.bool)
                outputs = tf.where(texts == "", "", string_ops.rewrite(texts, model))
                return Translated(outputs, tf.cast(no, tf.float32), no, no, no)

        ids = types.SimpleNamespace(settings=DecodingSettings())
        graph = Graph(self.pair, self.pair.rules(self.glossary), ids)
        outputs = graph.translate(tf.constant(lines, tf.string))
        texts = [text.decode() for text in outputs["translation"].numpy()]
        return texts, outputs["placeholders_inserted"].numpy().tolist()

    def both(self, lines):
        results = self.detailed(lines)
        texts = [result.text for result in results]
        assert self.graph(lines) == (texts, [bool(result.flags) for result in results])
        return texts

    def check(self, expected):
        assert dict(zip(expected, self.both(list(expected)), strict=True)) == expected
