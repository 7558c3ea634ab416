import logging
import shutil
import types

import pytest

import optimized_transformer as ot
from optimized_transformer.presets import PRESETS, preset_settings, require_model
from optimized_transformer.store.runs import Run
from optimized_transformer.training.defaults import fitted_settings


def corpus_of(pairs, tokens):
    manifest = types.SimpleNamespace(kept=pairs, added={"slots": pairs // 2})
    corpus = types.SimpleNamespace(manifest=manifest, target_tokens=lambda: 1.5 * tokens)
    return types.SimpleNamespace(pairs=pairs, corpora=[corpus])


def outline(settings):
    training, model = settings.training, settings.model
    return training.steps, training.batch_tokens, model.encoder_layers, model.dropout


@pytest.mark.parametrize(
    ("pairs", "tokens", "changes", "expected"),
    [
        (29_000, 450_000, {}, (8800, 2048, 4, 0.2)),
        (29_000, 450_000, {"training.steps": "900"}, (900, 1024, 2, 0.0)),
        (29_000, 450_000, {"training.batch_tokens": 4096}, (4400, 4096, 4, 0.2)),
        (29_000, 450_000, {"model.dropout": 0.05}, (8800, 2048, 4, 0.05)),
        (1000, 15_000, {}, (2400, 1024, 2, 0.3)),
        (500_000, 10**7, {}, (20_000, 4096, 3, 0.1)),
    ],
)
def test_budget_depth_and_dropout_follow_the_corpus(pairs, tokens, changes, expected):
    assert outline(fitted_settings("best", corpus_of(pairs, tokens), changes)) == expected


@pytest.mark.parametrize("preset", PRESETS)
def test_a_fitted_model_can_be_fine_tuned_by_its_presets_name(preset):
    settings = fitted_settings(preset, corpus_of(29_000, 450_000), {})
    require_model(settings, preset, "tiny")
    with pytest.raises(ValueError, match="do not match"):
        require_model(settings, preset, "small")


def test_a_size_is_more_than_a_width(data, run, tmp_path):
    with pytest.raises(ValueError, match="do not match"):
        require_model(preset_settings("best", "tiny", {"model.heads": 8}), "best", "tiny")
    with pytest.raises(ValueError, match="do not match"):
        require_model(preset_settings("rnn", "tiny", {"model.embedding_width": 64}), "rnn", "tiny")
    deep = fitted_settings("best", corpus_of(29_000, 450_000), {})
    Run(tmp_path, run.info.model_copy(update={"settings": deep}), run.languages).save()
    with pytest.raises(ValueError, match="model.encoder_layers was ., now 2"):
        ot.train(data, tmp_path, preset="best", size="tiny")


def test_consistency_without_dropout_is_refused(data, tmp_path):
    with pytest.raises(ValueError, match="consistency has no effect"):
        ot.train(data, tmp_path, settings={"training.consistency": 2, "model.dropout": 0})


@pytest.mark.parametrize("size", [None, "tiny"])
def test_a_run_keeps_the_defaults_that_it_began_with(data, run, tmp_path, monkeypatch, size):
    """As the first release began it: with a fixed budget, no packing, and a lower rate."""
    old = {"training.learning_rate": 6e-3, "training.weight_decay": 0, "training.pack": False}
    info = run.info.model_copy(update={"settings": preset_settings("best", "tiny", old)})
    Run(tmp_path, info, run.languages).save()
    fit = "optimized_transformer.training.fitting.fit_run"
    monkeypatch.setattr(fit, lambda _, __, settings, *rest: settings)
    assert ot.train(data, tmp_path, preset="best", size=size) == info.settings
    assert ot.train(data, tmp_path, size=size, steps=9000).training.learning_rate == 6e-3
    with pytest.raises(ValueError, match="model.width was 128, now 256"):
        ot.train(data, tmp_path, size="small")


def test_a_run_soon_says_how_long_it_will_take(data, run, tmp_path, caplog):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    with caplog.at_level(logging.INFO):
        ot.train(data, folder, steps=512, verbose=False)
    assert "512 steps: about 0:00:0" in caplog.text
