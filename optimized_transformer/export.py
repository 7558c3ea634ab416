"""Writes a SavedModel: a plain graph, with the tokeniser and the beam search inside."""

import importlib.metadata
import importlib.util
from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from optimized_transformer import __version__
from optimized_transformer.config import DecodingSettings
from optimized_transformer.decoding import output_limit, search_ids
from optimized_transformer.engine import IDS_SPEC
from optimized_transformer.errors import UserError
from optimized_transformer.models import load_model
from optimized_transformer.runs import Run
from optimized_transformer.storage import Record, atomic_folder
from optimized_transformer.text.lines import MAX_LINE_CHARACTERS, WHITESPACE
from optimized_transformer.text.markup import escape_markdown
from optimized_transformer.text.vocabulary import LINE_BREAKS

Outputs = dict[str, tf.Tensor]


class ExportInfo(Record):
    decoding: DecodingSettings
    int8: bool
    signatures: list[str]


def export(
    run: Run,
    out: Path | str,
    settings: DecodingSettings | None = None,
    int8: bool = False,
    ids_only: bool = False,
) -> Path:
    """Writes the next numbered version in `out`, as TF Serving expects, and returns its path."""
    out, settings = Path(out), settings or run.info.settings.decoding
    if not ids_only and not importlib.util.find_spec("tensorflow_text"):
        raise UserError("a text export needs tensorflow-text; --ids-only works without it")
    versions = [int(path.name) for path in out.glob("*") if path.name.isdecimal()]
    version = out / str(max(versions, default=0) + 1)
    with atomic_folder(version) as folder:
        module = tf.Module()
        search = _IdSearch(run, settings, int8)
        module.weights = search.stored
        module.translate_ids = tf.function(search, input_signature=[IDS_SPEC], autograph=False)
        signatures = {"translate_ids": module.translate_ids}
        if not ids_only:
            text = _TextSearch(run, module.translate_ids)
            module.tokenizers = [text.source, text.target]
            spec = tf.TensorSpec([None], tf.string)
            module.translate = tf.function(text, input_signature=[spec], autograph=False)
        signatures["serving_default"] = module.translate_ids if ids_only else module.translate
        tf.saved_model.save(module, str(folder), signatures)

        info = ExportInfo(decoding=settings, int8=int8, signatures=sorted(signatures))
        (extra := folder / "assets.extra").mkdir()
        run.languages.save(extra)
        info.write(extra / "export.json")
        (folder / "README.md").write_text(_model_card(run, info, ids_only), "utf-8")
    return version


def quantize(name: str, weight: np.ndarray) -> list[np.ndarray]:
    """A matrix as int8 and one scale for each output unit or embedding row."""
    if weight.ndim < 2:
        return [weight]
    peak = np.abs(weight).max(-1 if name.endswith("table") else -2, keepdims=True)
    scale = np.maximum(peak, 1e-30) / 127
    return [np.round(weight / scale).astype(np.int8), scale]


class _IdSearch:
    """Padded source ids to "ids", "score" and "truncated", a sorted batch at a time."""

    def __init__(self, run: Run, settings: DecodingSettings, int8: bool):
        weights = run.weights()
        self.model, self.settings = load_model(run, weights), settings
        self.stored = [
            [
                tf.Variable(part, trainable=False)
                for part in (quantize(name, weights[name]) if int8 else [weights[name]])
            ]
            for name in self.model.named_weights()
        ]

    def __call__(self, ids: tf.Tensor) -> Outputs:
        source, limit = self.model.source, self.settings.max_source_length
        places = tf.range(1, tf.shape(ids)[1] + 1)
        lengths = tf.maximum(tf.reduce_max(tf.where(ids != source.pad, places, 0), axis=1), 0)
        message = f"A sentence is over the limit of {limit} tokens: divide it."
        with tf.control_dependencies(
            [tf.debugging.Assert(tf.reduce_all(lengths <= limit), [message])]
        ):
            order = tf.argsort(lengths, direction="DESCENDING", stable=True)
        values = [
            tf.cast(parts[0], tf.float32) * parts[1] if len(parts) == 2 else parts[0].value()
            for parts in self.stored
        ]
        with keras.StatelessScope(
            list(zip(self.model.named_weights().values(), values, strict=True))
        ):
            tokens, scores = self._search_batches(ids, lengths, order)
        ended = tf.reduce_any(tokens == self.model.target.end, axis=1)
        return {"ids": tokens, "score": scores, "truncated": ~ended & (lengths > 0)}

    def _search_batches(
        self, ids: tf.Tensor, lengths: tf.Tensor, order: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        size, blank = self.settings.batch_size, self.model.target.pad
        count = tf.reduce_sum(tf.cast(lengths > 0, tf.int32))
        width = output_limit(tf.maximum(tf.reduce_max(lengths), 0), self.settings)

        def search(start: tf.Tensor, tokens: tf.Tensor, scores: tf.Tensor) -> list[tf.Tensor]:
            rows = order[start : tf.minimum(start + size, count)]
            beams = search_ids(
                self.model, tf.gather(ids, rows)[:, : lengths[rows[0]]], self.settings
            )
            best = beams.tokens[:, 0]
            best = tf.pad(best, [[0, 0], [0, width - tf.shape(best)[1]]], constant_values=blank)
            return [
                start + size,
                tf.tensor_scatter_nd_update(tokens, rows[:, None], best),
                tf.tensor_scatter_nd_update(scores, rows[:, None], beams.scores[:, 0]),
            ]

        empty = [tf.fill([tf.size(lengths), width], blank), tf.zeros_like(lengths, tf.float32)]
        return tf.while_loop(
            lambda start, *_: start < count, search, [0, *empty], parallel_iterations=1
        )[1:]


class _TextSearch:
    """Text to "translation", "score" and "truncated": `Vocabulary`'s two ways, as graph ops."""

    def __init__(self, run: Run, search: tf.types.experimental.PolymorphicFunction):
        # The "Fast" tokeniser would silently give other ids for BPE.
        from tensorflow_text import SentencepieceTokenizer

        self.vocabulary, self.search = run.languages.source, search
        # Each needs a name of its own, or the loaded model has one resource for both.
        self.source = SentencepieceTokenizer(self.vocabulary.model, tf.string, name="source")
        self.target = SentencepieceTokenizer(run.languages.target.model, name="target")
        self.target_pad = run.languages.target.symbols.pad

    def __call__(self, text: tf.Tensor) -> Outputs:
        short = tf.reduce_all(tf.strings.length(text, "UTF8_CHAR") <= MAX_LINE_CHARACTERS)
        message = f"A text is over the limit of {MAX_LINE_CHARACTERS} characters."
        with tf.control_dependencies([tf.debugging.Assert(short, [message])]):
            text = _trim(text)
        symbols, rows = self.vocabulary.symbols, tf.shape(text)[0]
        pieces = self.source.tokenize(text)
        ids = self.source.string_to_id(pieces.values)
        ids = pieces.with_values(tf.where(ids < symbols.size, ids, symbols.unknown))
        prefix = tf.tile(tf.constant([self.vocabulary.prefix], tf.int32), [rows, 1])
        ids = tf.concat([prefix, ids, tf.fill([rows, 1], symbols.end)], axis=1).to_tensor(
            symbols.pad
        )
        found = self.search(tf.where((text == "")[:, None], symbols.pad, ids))
        tokens = found.pop("ids")
        output = self.target.detokenize(tf.ragged.boolean_mask(tokens, tokens != self.target_pad))
        one_line = tf.strings.regex_replace(output, _any_of(LINE_BREAKS), " ")
        return {"translation": _trim(one_line)} | found


def _any_of(characters: str) -> str:
    return "[" + "".join(f"\\x{{{ord(character):x}}}" for character in characters) + "]"


def _trim(text: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(text, f"^{_any_of(WHITESPACE)}+|{_any_of(WHITESPACE)}+$", "")


def _model_card(run: Run, info: ExportInfo, ids_only: bool) -> str:
    progress, languages = run.progress(), run.languages
    packages = ("tensorflow", "keras", *([] if ids_only else ["tensorflow-text"]))
    versions = [f"{name} {importlib.metadata.version(name)}" for name in packages]
    best = progress.best
    facts: Mapping[str, str] = {
        "Languages": f"{languages.source_language} to {languages.target_language}",
        "Data": run.info.origin,
        "Dev BLEU": f"{best.bleu:.2f}, greedy, float32 ({progress.best_signature})"
        if best
        else "not measured",
        "Architecture": run.info.settings.model.architecture,
        "Weights": "int8" if info.int8 else "float32",
        "Search": f"beam {info.decoding.beam_size}",
        "Input": f"one sentence a row, of at most {info.decoding.max_source_length} tokens",
        "serving_default": "as translate_ids"
        if ids_only
        else "text to translation, score, truncated",
        "translate_ids": "ids to ids, score, truncated; the vocabularies are in assets.extra",
        "Made with": ", ".join([f"optimized_transformer {__version__}", *versions]),
        "Format version": str(info.format_version),
    }
    lines = (f"- **{escape_markdown(k)}:** {escape_markdown(v)}\n" for k, v in facts.items())
    return "# Model card\n\n" + "".join(lines)
