"""Beam search over a step function, which sees live hypotheses only. It knows no model."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from optimized_transformer.config import DecodingSettings
from optimized_transformer.ops import Tensor
from optimized_transformer.text.symbols import Symbols

_LOOK_AHEAD = 2  # A pruned search expects no more tokens than this to come at no cost.


class Decoder(NamedTuple):
    """What the search needs of a model. A state's first axes, and empty ones, may change size."""

    step: Callable[[Tensor, Tensor, Any], tuple[Tensor, Tensor, Any]]
    """(the start symbol and all tokens since [rows, length], sentences [rows], state) -> the
    log-probabilities and ids of the likeliest next tokens, each [rows, count], and the state"""
    reorder: Callable[[Any, Tensor], Any]
    """(state, parents [new rows]) -> state. A sentence's rows stay together, and in its place."""
    symbols: Symbols


class Beams(NamedTuple):
    tokens: Tensor  # [batch, beams, length], padded
    scores: Tensor  # [batch, beams]; minus infinity marks an empty place


def length_penalty(length: Tensor, strength: float) -> Tensor:
    """((5 + length) / 6) ^ strength, of Wu et al. (2016)."""
    return tf.pow((5 + tf.cast(length, tf.float32)) / 6, strength)


def beam_search(
    decoder: Decoder, state: Any, limits: Tensor, settings: DecodingSettings, n_best: int = 1
) -> Beams:
    """Finds the `n_best` highest log-probabilities over length penalty, best first.

    Each step keeps the `beam_size` likeliest continuations, and those that end leave the
    beam, so a beam of one is greedy search. `state` has a row for each sentence, and `limits`
    [batch] is each one's most tokens. A result that reached its limit has no end symbol.
    """
    beams, symbols, batch = settings.beam_size, decoder.symbols, tf.shape(limits)[0]
    limits = limits[:, None]

    def extend(live: Beams, parents: Tensor, state: Any) -> tuple[Beams, Tensor, Any]:
        """`parents` [batch, beams] is the row of `state` from which each hypothesis goes on."""
        cells = tf.cast(tf.where(live.scores > -math.inf), tf.int32)  # [rows, 2]
        state = decoder.reorder(state, tf.gather_nd(parents, cells))
        tokens = tf.gather_nd(live.tokens, cells)
        gains, ids, state = decoder.step(tokens, cells[:, 0], state)
        count = gains.shape[1]
        totals = live.scores[..., None] + tf.scatter_nd(cells, gains, (batch, beams, count))
        scores, picks = tf.math.top_k(tf.reshape(totals, (batch, beams * count)), beams)
        rows = tf.scatter_nd(cells, tf.range(tf.shape(cells)[0]), (batch, beams))
        parents = tf.gather(rows, picks // count, batch_dims=1)
        chosen = tf.gather(tf.reshape(ids, [-1]), parents * count + picks % count)
        tokens = tf.concat([tf.gather(tokens, parents), chosen[..., None]], axis=2)
        return Beams(tokens, scores), parents, state

    def advance(live: Beams, finished: Beams, parents: Tensor, state: Any) -> tuple[Any, ...]:
        (tokens, scores), parents, state = extend(live, parents, state)
        length, horizon = tf.shape(tokens)[2] - 1, limits
        if settings.prune:
            scores = tf.where(scores >= scores[:, :1] - settings.prune, scores, -math.inf)
            horizon = tf.minimum(limits, length + _LOOK_AHEAD)
        ended = (tokens[..., -1] == symbols.end) | (length >= limits)  # [batch, beams]
        final = tf.where(ended, scores / length_penalty(length, settings.length_penalty), -math.inf)
        finished = _best_of(finished, Beams(tokens, final), symbols.pad)
        # A log-probability only falls, so no hypothesis can end above this bound.
        bound = scores / length_penalty(horizon, settings.length_penalty)
        hopeful = ~ended & (bound > finished.scores[:, -1:])
        return Beams(tokens, tf.where(hopeful, scores, -math.inf)), finished, parents, state

    first_beam = (tf.range(beams) == 0) & (limits > 0)
    live = Beams(tf.fill((batch, beams, 1), symbols.start), tf.where(first_beam, 0.0, -math.inf))
    finished = Beams(
        tf.fill((batch, n_best, 1), symbols.start), tf.fill((batch, n_best), -math.inf)
    )
    parents = tf.tile(tf.range(batch)[:, None], (1, beams))
    growing = Beams(tf.TensorShape([None] * 3), tf.TensorShape([None] * 2))
    state = tf.nest.map_structure(tf.convert_to_tensor, state)
    _, best, _, _ = tf.while_loop(
        lambda live, *_: tf.reduce_any(live.scores > -math.inf),
        advance,
        (live, finished, parents, state),
        (growing, growing, growing.scores, tf.nest.map_structure(_with_any_rows, state)),
        parallel_iterations=1,
    )
    return Beams(best.tokens[..., 1:], best.scores)


def _best_of(old: Beams, new: Beams, pad: int) -> Beams:
    """As many as `old` has. The tokens of `new` are one longer."""
    padded = tf.pad(old.tokens, ((0, 0), (0, 0), (0, 1)), constant_values=pad)
    candidates = tf.concat([old.scores, new.scores], axis=1)
    scores, picks = tf.math.top_k(candidates, tf.shape(old.scores)[1])
    return Beams(tf.gather(tf.concat([padded, new.tokens], axis=1), picks, batch_dims=1), scores)


def _with_any_rows(tensor: Tensor) -> tf.TensorShape:
    return tf.TensorShape(
        [size if axis and size else None for axis, size in enumerate(tensor.shape)]
    )
