import itertools

import numpy as np
import pytest
import tensorflow as tf
from layers import reference

from optimized_transformer.config import DecodingSettings
from optimized_transformer.ops.normalizers import top_log_probabilities
from optimized_transformer.text.symbols import Symbols
from optimized_transformer.translation.bans import apply_bans, repeat_ban, symbol_ban
from optimized_transformer.translation.search import Decoder, beam_search

SYMBOLS, WORDS, END = Symbols(6), (4, 5), 2


def table_of(seed):
    """Logits by the two previous tokens, so that a wrong reordering of the state shows."""
    return np.random.default_rng(seed).normal(size=(36, 6)).astype("float32")


def search_batch(table, limits, n_best, alpha=1.0, prune=0, seen=None, **options):
    """`seen` gets the sentence of each row, for each step."""
    settings = DecodingSettings(prune=prune, **options)

    def step(written, sentences, before):
        if seen is not None:
            seen.append(sentences.numpy().tolist())
        bans = [symbol_ban(tf.fill(sentences.shape, written.shape[1] == 1), SYMBOLS)]
        if settings.no_repeat_ngram:
            bans.append(repeat_ban(written[:, 1:], settings.no_repeat_ngram))
        logits = apply_bans(tf.gather(table, before * 6 + written[:, -1]), bans)
        return *top_log_probabilities(logits, min(6, settings.beam_size), alpha), written[:, -1]

    decoder, state = Decoder(step, tf.gather, SYMBOLS), tf.zeros(len(limits), tf.int32)
    beams = beam_search(decoder, state, tf.constant(limits), settings, n_best)
    return [
        [(tuple(row[row > 0]), s) for row, s in zip(*own, strict=True) if s > -np.inf]
        for own in zip(beams.tokens.numpy(), beams.scores.numpy(), strict=True)
    ]


def search(table, limit, n_best, alpha=1.0, **options):
    return search_batch(table, [limit], n_best, alpha, **options)[0]


def next_probabilities(table, prefix, alpha):
    before, last = (0, 1, *prefix)[-2:]
    allowed = np.isin(range(6), [*WORDS, END] if prefix else WORDS)
    return reference.entmax(np.where(allowed, table[before * 6 + last], -np.inf), alpha)


@pytest.mark.parametrize(("seed", "alpha"), [(0, 1.0), (1, 1.0), (2, 1.5), (3, 2.0)])
def test_a_wide_beam_is_exhaustive(seed, alpha):
    table, every = table_of(seed), []
    for words in (w for n in (1, 2, 3) for w in itertools.product(WORDS, repeat=n)):
        tokens = (*words, END)[:3]
        p = np.prod([next_probabilities(table, tokens[:i], alpha)[t] for i, t in enumerate(tokens)])
        if p > 0:
            every.append((tokens, np.log(p) / ((5 + len(tokens)) / 6)))
    expected = sorted(every, key=lambda entry: -entry[1])[:5]
    found = search(table, 3, 5, alpha, beam_size=12)
    assert [tokens for tokens, _ in found] == [tokens for tokens, _ in expected]
    assert [s for _, s in found] == pytest.approx([s for _, s in expected], abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_beam_one_is_greedy_and_n_best_keeps_the_first(seed):
    table, greedy = table_of(seed), ()
    while len(greedy) < 8 and END not in greedy:
        greedy += (next_probabilities(table, greedy, 1).argmax(),)
    assert search(table, 8, 1, beam_size=1)[0][0] == greedy
    several = search(table, 8, 5, beam_size=10)
    assert search(table, 8, 1, beam_size=10)[0] == several[0]
    assert len({tokens for tokens, _ in several}) == 5


@pytest.mark.parametrize("size", [1, 2, 3])
def test_repeated_ngrams_are_blocked(size):
    table = np.tile(np.float32([0, 0, -9, 0, 5, 3]), (36, 1))
    assert search(table, 20, 1, beam_size=1)[0][0] == (4,) * 20
    tokens = search(table, 20, 1, beam_size=1, no_repeat_ngram=size)[0][0]
    grams = [tokens[i : i + size] for i in range(len(tokens) - size + 1)]
    assert len(set(grams)) == len(grams) and tokens[:size] == (4,) * size


def test_only_live_hypotheses_are_computed():
    table, seen = np.tile(np.float32([0, 0, -9, 0, 5, 2]), (36, 1)), []
    search_batch(table, [2, 0, 4], 1, beam_size=2, seen=seen)
    assert seen == [[0, 2], [0, 0, 2, 2], [2, 2], [2, 2]]


@pytest.mark.parametrize(("prune", "rows"), [(2.9, [1, 1, 1]), (3.1, [1, 2, 3]), (0, [1, 2, 4])])
def test_pruning_drops_what_is_further_behind_than_its_margin(prune, rows):
    table, seen = np.tile(np.float32([0, 0, -9, 0, 5, 2]), (36, 1)), []
    ((best,),) = search_batch(table, [3], 1, prune=prune, beam_size=4, seen=seen)
    assert best[0] == (4, 4, 4)
    assert list(map(len, seen)) == rows


@pytest.mark.parametrize("seed", range(3))
def test_a_pruned_result_does_not_depend_on_its_batch(seed):
    table, limits = table_of(seed), [7, 2, 12, 4]
    together = [found[0][0] for found in search_batch(table, limits, 1, prune=1)]
    assert together == [search(table, limit, 1, prune=1)[0][0] for limit in limits]
