import collections

import numpy as np
import pytest
import tensorflow as tf
import toys

from optimized_transformer import export
from optimized_transformer.config import DecodingSettings
from optimized_transformer.errors import UserError
from optimized_transformer.translation.sampling import draw

DRAWS = 20_000
LIKELY = {3: 0.4, 70: 0.25, 71: 0.2, 129: 0.1, 5: 0.05}  # In three blocks, one of them short.


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, LIKELY),
        ({"temperature": 2}, {token: p**0.5 for token, p in LIKELY.items()}),
        ({"temperature": 0.01}, {3: 1}),
        ({"top_k": 2}, {3: 0.4, 70: 0.25}),
        ({"top_k": 100}, LIKELY),
        ({"top_p": 0.8}, {3: 0.4, 70: 0.25, 71: 0.2}),
        ({"top_p": 1e-50}, {3: 1}),
        ({"top_k": 3, "top_p": 0.7}, {3: 0.4, 70: 0.25}),
    ],
)
def test_tokens_are_drawn_as_often_as_they_should_be(settings, weights):
    p = np.zeros((DRAWS, 130), "float32")
    p[:, list(LIKELY)] = list(LIKELY.values())
    scores, ids = draw(tf.constant(p), tf.range(DRAWS), DecodingSettings(sample=True, **settings))
    counts, total = collections.Counter(ids.numpy().ravel().tolist()), sum(weights.values())
    shares = {token: count / DRAWS for token, count in counts.items()}
    assert shares == pytest.approx({token: w / total for token, w in weights.items()}, abs=0.012)
    np.testing.assert_allclose(np.exp(scores[:, 0]), p[0, ids[:, 0]], rtol=1e-5)


def test_a_sample_follows_from_its_line_and_the_seed(translator):
    samples = translator.translate(toys.DOUBTFUL, sample=True)
    assert translator.translate(toys.DOUBTFUL[::-1], sample=True, batch_size=1) == samples[::-1]
    assert translator.translate(toys.DOUBTFUL[7:8], sample=True) == samples[7:8]
    assert translator.translate(toys.DOUBTFUL, sample=True, seed=2) != samples


def test_a_sparse_model_never_leaves_its_support(translator):
    engine, sources = translator.engine, translator.languages.source.encode(toys.DOUBTFUL)
    drawn = engine.search(sources, DecodingSettings(sample=True, temperature=100))
    targets = [found.ids for (found,) in drawn]
    assert np.isfinite(engine.log_probabilities(sources, targets, 32)).all()
    reversed_targets = [ids[::-1] for ids in targets]
    assert not np.isfinite(engine.log_probabilities(sources, reversed_targets, 32)).all()


def test_n_best_gives_that_many_samples(translator):
    results = translator.translate_detailed(toys.DOUBTFUL, 8, sample=True)
    assert all(len(result.n_best) == 8 for result in results)
    assert [result.text for result in results] == translator.translate(toys.DOUBTFUL, sample=True)
    assert any(len({text for text, _ in result.n_best}) > 1 for result in results)


@pytest.mark.parametrize("settings", [{"temperature": 0.5}, {"sample": True, "beam_size": 3}])
def test_a_setting_without_effect_is_refused(translator, settings):
    with pytest.raises(UserError, match=f"{list(settings)[-1]} has no effect"):
        translator.translate(["一。"], **settings)


def test_an_export_draws_what_python_draws(run, translator, tmp_path):
    import tensorflow_text  # noqa: F401

    settings = {"sample": True, "top_p": 0.9, "seed": 3}
    model = tf.saved_model.load(export(run, tmp_path, settings=settings, verbose=False))
    texts = model.signatures["serving_default"](text=tf.constant(toys.DOUBTFUL))["translation"]
    assert [text.decode() for text in texts.numpy()] == translator.translate(
        toys.DOUBTFUL, **settings
    )


def test_the_command_draws_what_python_draws(run, translator):
    options = ["--model", run.folder, "--sample", "--set", "seed=7"]
    printed = toys.cli("translate", *options, text="\n".join(toys.DOUBTFUL)).stdout
    assert printed.splitlines() == translator.translate(toys.DOUBTFUL, sample=True, seed=7)
