"""Joins a model to the search, on padded token ids. The translator and the export share it."""

from typing import Any

import tensorflow as tf

from optimized_transformer.config import DecodingSettings
from optimized_transformer.models import TranslationModel
from optimized_transformer.models.base import State
from optimized_transformer.ops import Tensor
from optimized_transformer.ops.normalizers import probabilities, top_log_probabilities
from optimized_transformer.ops.products import using_products
from optimized_transformer.ops.targets import traced_for
from optimized_transformer.ops.tensors import merge_leading
from optimized_transformer.translation.bans import (
    apply_bans,
    count_slots,
    repeat_ban,
    slot_ban,
    symbol_ban,
)
from optimized_transformer.translation.search import Beams, Decoder, beam_search


def output_limit(source_length: Tensor, settings: DecodingSettings) -> Tensor:
    """The most tokens that a translation may have. A Python length gives a Python result."""
    thousandths = round(1000 * settings.max_output_ratio)
    return source_length * thousandths // 1000 + settings.max_output_extra


@traced_for("graph")
def search_ids(
    model: TranslationModel, source: Tensor, settings: DecodingSettings, n_best: int = 1
) -> Beams:
    """Translates ids [batch, length]. A row of padding alone gives no result.

    A result that ends holds each slot as often as its source does.
    """
    symbols, slots = model.target, count_slots(source, model.source)

    def step(written: Tensor, sentences: Tensor, state: State) -> tuple[Any, ...]:
        position = tf.shape(written)[1] - 1
        hidden, _, state = model.step(written[:, -1, None], position, state)
        bans = [symbol_ban(tf.fill(tf.shape(sentences), position == 0), symbols)]
        if symbols.slots:
            owed = tf.gather(slots, sentences) - count_slots(written, symbols)
            bans.append(slot_ban(owed, symbols))
        if settings.no_repeat_ngram:
            bans.append(repeat_ban(written[:, 1:], settings.no_repeat_ngram))
        logits = apply_bans(model.project(hidden[:, 0]), bans)
        count = min(settings.beam_size, symbols.size)
        return *top_log_probabilities(logits, count, model.alpha), state

    memory = model.encode(source)
    lengths = tf.reduce_sum(tf.cast(memory.mask, tf.int32), axis=1)
    limits = tf.where(lengths > 0, output_limit(lengths, settings), 0)
    state = model.start(memory, 1, output_limit(tf.shape(source)[1], settings))
    table = model.output_layer.table
    columns = tf.transpose(table.value)  # Once for all steps: a transposed product is far slower.
    with using_products({id(table): lambda rows: rows @ columns}):
        return beam_search(Decoder(step, model.reorder, symbols), state, limits, settings, n_best)


@traced_for("graph")
def force_ids(
    model: TranslationModel, source: Tensor, target: Tensor
) -> tuple[Tensor, Tensor | None]:
    """Reads a given translation.

    Returns its log-probability [batch] as the search would count it, and the attention,
    averaged over heads: [batch, target length, source length].
    """
    hidden, attention = model.decode_sequence(model.encode(source), model.decoder_inputs(target))
    is_first = tf.broadcast_to(tf.range(tf.shape(target)[1]) == 0, tf.shape(target))
    bans = [symbol_ban(tf.reshape(is_first, [-1]), model.target)]
    if model.target.slots:
        each = count_slots(target[..., None], model.target)  # [batch, length, slots]
        owed = count_slots(source, model.source)[:, None] - tf.cumsum(each, 1, exclusive=True)
        bans.append(slot_ban(merge_leading(owed), model.target))
    p = probabilities(apply_bans(model.project(merge_leading(hidden)), bans), model.alpha)
    gold = tf.reshape(tf.gather(p, tf.reshape(target, [-1]), batch_dims=1), tf.shape(target))
    total = tf.reduce_sum(tf.where(target == model.target.pad, 0.0, tf.math.log(gold)), axis=1)
    return total, None if attention is None else tf.reduce_mean(attention, axis=1)
