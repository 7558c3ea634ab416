import dataclasses

import numpy as np
import pytest
import tensorflow as tf
import toys

from optimized_transformer import Translator
from optimized_transformer.config import DecodingSettings
from optimized_transformer.losses import EntmaxLoss
from optimized_transformer.models import build_model
from optimized_transformer.ops import entmax
from optimized_transformer.translation.search import length_penalty

SOURCES, TARGETS = map(list, zip(*toys.pairs(20, 3), strict=True))
OLD_RUN = toys.ROOT / "tests/fixtures/format1/unfinished-adam"


def untrained(translator, preset):
    model = translator.model
    return build_model(toys.settings(preset).model, model.source, model.target)


def logits_and_gold(model, translator, source, target):
    source = tf.constant(translator.languages.source.encode([source]))
    gold = tf.constant(translator.languages.target.encode([target]))
    return model((source, model.decoder_inputs(gold))).numpy(), gold.numpy()


def test_one_models_zero_vetoes_nothing(translator):
    models = [untrained(translator, "rnn"), translator.model]
    both = Translator(models, translator.languages, translator.settings)
    assert translator.score(SOURCES[:1], ["six six six six."]) == [-np.inf]
    chances = []
    for model in models:
        logits, gold = logits_and_gold(model, translator, SOURCES[0], "six six six six.")
        logits[..., [0, 1, 3]] = logits[0, 0, 2] = -np.inf  # What the search may not write.
        chances.append(tf.gather(entmax(logits, alpha=model.alpha), gold, batch_dims=2))
    expected = np.log(np.mean(chances, axis=0)).sum()
    assert both.score(SOURCES[:1], ["six six six six."]) == pytest.approx([expected], rel=1e-4)


def test_the_search_keeps_each_architectures_state(translator):
    models = [untrained(translator, "convs2s"), translator.model, untrained(translator, "rnn")]
    ensemble = Translator(models, translator.languages, DecodingSettings(text_rules=False))
    results = ensemble.translate_detailed(SOURCES)
    texts = [result.text for result in results]
    assert np.equal(texts, TARGETS).sum() > 10 and all(one.alignment for one in results)
    lengths = list(map(len, translator.languages.target.encode(texts)))
    expected = ensemble.score(SOURCES, texts) / length_penalty(lengths, 1.0)
    np.testing.assert_allclose([result.score for result in results], expected, atol=1e-3)


def test_a_model_with_itself_is_that_model(run, translator):
    options = ["--model", run.folder, "--model", run.folder]
    printed = toys.cli("translate", *options, text="\n".join(SOURCES)).stdout
    assert printed.splitlines() == translator.translate(SOURCES)


def test_runs_that_cannot_go_together_are_refused_by_name(run, run_copy, refused, tmp_path):
    error = refused("translate", "--model", run.folder, "--model", OLD_RUN)
    assert "vocabulary" in error and str(OLD_RUN) in error and str(run.folder) in error
    dataclasses.replace(run.languages, source_language="en", target_language="zh").save(run_copy)
    assert f"{run_copy} is en to zh" in refused(
        "translate", "--model", run.folder, "--model", run_copy
    )
    twice = ["--model", run.folder] * 2
    assert "one model" in refused("export", *twice, "--out", tmp_path / "export")


def test_the_loss_is_finite_and_ranks_misaligned_pairs_last(translator):
    true = translator.score(SOURCES, TARGETS, loss=True)
    wrong = translator.score(SOURCES, ["", *TARGETS[:-1]], loss=True)
    assert np.isfinite(wrong).all() and np.less(true, wrong).all()
    logits, gold = logits_and_gold(translator.model, translator, SOURCES[1], TARGETS[0])
    assert wrong[1] == pytest.approx(float(EntmaxLoss(2)(gold, logits)), rel=1e-4)
