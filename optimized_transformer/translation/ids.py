"""Joins models to the search, on padded token ids. The translator and the export share it.

Several models are an ensemble, which gives each token the mean of their probabilities.
"""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from optimized_transformer.config import DecodingSettings
from optimized_transformer.losses import loss_terms
from optimized_transformer.models import TranslationModel
from optimized_transformer.models.base import State
from optimized_transformer.ops import Tensor
from optimized_transformer.ops.normalizers import search_probabilities, top_log_probabilities
from optimized_transformer.ops.products import Products, using_products
from optimized_transformer.ops.selection import top_k
from optimized_transformer.ops.targets import traced_for
from optimized_transformer.ops.tensors import merge_leading
from optimized_transformer.translation.bans import (
    apply_bans,
    count_slots,
    repeat_ban,
    slot_ban,
    symbol_ban,
)
from optimized_transformer.translation.sampling import draw, sentence_keys
from optimized_transformer.translation.search import Beams, Decoder, beam_search

Models = Sequence[TranslationModel]

_KEY_STRIDE = 0x3C6EF35F  # Odd, so that no two positions of a sentence share a key.


def output_limit(source_length: Tensor, settings: DecodingSettings) -> Tensor:
    """The most tokens that a translation may have. A Python length gives a Python result."""
    thousandths = round(1000 * settings.max_output_ratio)
    return source_length * thousandths // 1000 + settings.max_output_extra


@traced_for("graph")
def search_ids(
    models: Models,
    source: Tensor,
    settings: DecodingSettings,
    n_best: int = 1,
    seed: Tensor = None,
) -> Beams:
    """Translates ids [batch, length]. A row of padding alone gives no result.

    A result that ends holds each slot as often as its source does. `seed` overrides that of
    `settings`, so that another needs no tracing.
    """
    symbols, slots = models[0].target, count_slots(source, models[0].source)
    is_real = source != models[0].source.pad
    if settings.sample:
        keys = sentence_keys(source, is_real, tf.constant(settings.seed) if seed is None else seed)
        settings = settings.model_copy(update={"beam_size": 1, "prune": 0.0})

    def step(written: Tensor, sentences: Tensor, states: list[State]) -> tuple[Any, ...]:
        position = tf.shape(written)[1] - 1
        bans = [symbol_ban(tf.fill(tf.shape(sentences), position == 0), symbols)]
        if symbols.slots:
            owed = tf.gather(slots, sentences) - count_slots(written, symbols)
            bans.append(slot_ban(owed, symbols))
        if settings.no_repeat_ngram:
            bans.append(repeat_ban(written[:, 1:], settings.no_repeat_ngram))
        logits, following = [], []
        for model, state in zip(models, states, strict=True):
            hidden, _, state = model.step(written[:, -1, None], position, state)
            logits.append(apply_bans(model.project(hidden[:, 0]), bans))
            following.append(state)
        if settings.sample:
            step_keys = tf.gather(keys, sentences) + position * _KEY_STRIDE
            return *draw(_mean_probabilities(models, logits), step_keys, settings), following
        return *_likeliest(models, logits, min(settings.beam_size, symbols.size)), following

    def reorder(states: list[State], parents: Tensor) -> list[State]:
        return [model.reorder(one, parents) for model, one in zip(models, states, strict=True)]

    lengths = tf.reduce_sum(tf.cast(is_real, tf.int32), axis=1)
    limits = tf.where(lengths > 0, output_limit(lengths, settings), 0)
    longest = output_limit(tf.shape(source)[1], settings)
    states = [model.start(model.encode(source), 1, longest) for model in models]
    with using_products(_by_columns(models)):
        return beam_search(Decoder(step, reorder, symbols), states, limits, settings, n_best)


@traced_for("graph")
def force_ids(models: Models, source: Tensor, target: Tensor) -> Tensor:
    """The log-probability [batch] of a given translation, as the search would count it."""
    symbols = models[0].target
    is_first = tf.broadcast_to(tf.range(tf.shape(target)[1]) == 0, tf.shape(target))
    bans = [symbol_ban(tf.reshape(is_first, [-1]), symbols)]
    if symbols.slots:
        each = count_slots(target[..., None], symbols)  # [batch, length, slots]
        owed = count_slots(source, models[0].source)[:, None] - tf.cumsum(each, 1, exclusive=True)
        bans.append(slot_ban(merge_leading(owed), symbols))
    logits = [apply_bans(_logits(model, source, target), bans) for model in models]
    p = _mean_probabilities(models, logits)
    gold = tf.reshape(tf.gather(p, tf.reshape(target, [-1]), batch_dims=1), tf.shape(target))
    return tf.reduce_sum(tf.where(target == symbols.pad, 0.0, tf.math.log(gold)), axis=1)


@traced_for("graph")
def attention_ids(models: Models, source: Tensor, target: Tensor) -> Tensor:
    """[batch, target length, source length], as a mean over heads and the models that attend."""
    maps = (_read(model, source, target)[1] for model in models)
    return _mean([tf.reduce_mean(one, axis=1) for one in maps if one is not None])


@traced_for("graph")
def loss_ids(models: Models, source: Tensor, target: Tensor) -> Tensor:
    """The Fenchel-Young loss of each pair [batch], as a mean over its tokens and the models."""
    labels, is_real = tf.reshape(target, [-1]), tf.cast(target != models[0].target.pad, tf.float32)
    losses = [loss_terms(labels, _logits(m, source, target), m.alpha, 0.0).loss for m in models]
    by_token = tf.reshape(_mean(losses), tf.shape(target))
    return tf.reduce_sum(by_token * is_real, axis=1) / tf.reduce_sum(is_real, axis=1)


def _read(model: TranslationModel, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor | None]:
    return model.decode_sequence(model.encode(source), model.decoder_inputs(target))


def _logits(model: TranslationModel, source: Tensor, target: Tensor) -> Tensor:
    """[batch * length, vocabulary]"""
    return model.project(merge_leading(_read(model, source, target)[0]))


def _likeliest(models: Models, logits: list[Tensor], count: int) -> tuple[Tensor, Tensor]:
    if len(models) == 1:
        return top_log_probabilities(logits[0], count, models[0].alpha)
    top, ids = top_k(_mean_probabilities(models, logits), count)
    return tf.math.log(top), ids


def _mean_probabilities(models: Models, logits: list[Tensor]) -> Tensor:
    pairs = zip(models, logits, strict=True)
    return _mean([search_probabilities(own, model.alpha) for model, own in pairs])


def _mean(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else tf.add_n(tensors) * (1 / len(tensors))


def _by_columns(models: Models) -> Products:
    """Turns each output table once for all steps: a transposed product is far slower."""
    tables = (model.output_layer.table for model in models)
    return {id(t): functools.partial(tf.matmul, b=tf.transpose(t.value)) for t in tables}
