"""What the first release stored opens, whole. `fixtures/format1/write.py` tells how it was made."""

import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_text  # noqa: F401
import toys

import optimized_transformer as ot
import optimized_transformer.models
from optimized_transformer.data.prepare import prepare_corpus
from optimized_transformer.store.files import read_arrays
from optimized_transformer.store.runs import TRAINING_STATE, Run

STORED = toys.ROOT / "tests/fixtures/format1"
EXPECTED = json.loads((STORED / "expected.json").read_text("utf-8"))
ARRAYS = read_arrays(STORED / "expected.npz")


def train_as_before(name, folder, **changes):
    run, old = shutil.copytree(STORED / name, folder / name), EXPECTED["runs"][name]
    settings = old["settings"] | {"training.precision": "float32"}  # What "auto" then meant.
    return ot.train(STORED / "data", run, preset=old["preset"], settings=settings, **changes)


def served(folder):
    loaded = tf.saved_model.load(folder)
    outputs = loaded.signatures["serving_default"](text=tf.constant(EXPECTED["lines"]))
    return [text.decode() for text in outputs["translation"].numpy()]


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_run_translates_as_it_did(name):
    results = list(ot.Translator.load(STORED / name).stream(EXPECTED["lines"]))
    assert [result.text for result in results] == EXPECTED["runs"][name]["translations"]
    assert [result.score for result in results] == pytest.approx(
        EXPECTED["runs"][name]["scores"], abs=1e-3
    )


@pytest.mark.parametrize("optimizer", ["adam", "nesterov", "muon"])
def test_an_unfinished_run_ends_where_the_first_release_ended_it(optimizer, tmp_path):
    run = train_as_before(f"unfinished-{optimizer}", tmp_path)
    assert run.progress().finished and run.progress().validations[0].step == 200
    start = read_arrays(STORED / f"unfinished-{optimizer}/checkpoints/step-00000200.npz")
    weights = read_arrays(run.checkpoint_path(205), TRAINING_STATE)
    # Rounding alone decides the sign of Adam's step for a gradient that is zero, as the key bias's.
    names = [name for name in weights if not name.endswith("key/bias")]
    moved = np.concatenate(
        [(ARRAYS[f"{optimizer}/{name}"] - start[name]).ravel() for name in names]
    )
    missed = np.concatenate(
        [(ARRAYS[f"{optimizer}/{name}"] - weights[name]).ravel() for name in names]
    )
    assert np.linalg.norm(missed) < 0.01 * np.linalg.norm(moved)


def test_a_finished_run_stays_finished_and_can_be_trained_on(tmp_path):
    old = Run.open(STORED / "finished-optimized")
    assert train_as_before("finished-rnn", tmp_path).progress().step == 600
    longer = train_as_before("finished-optimized", tmp_path, steps=603)
    assert longer.progress().step == 603 and longer.info.dense_start_end == 420
    assert longer.weights_path.read_bytes() == old.weights_path.read_bytes()


def test_a_tuned_run_is_known_as_one(tmp_path):
    run = shutil.copytree(STORED / "finished-rnn", tmp_path / "run")
    assert not Run.open(run).info.fine_tuned
    info = json.loads((run / "run.json").read_text()) | {"origin": "digits, fine-tuned on mine.tsv"}
    (run / "run.json").write_text(json.dumps(info))
    assert Run.open(run).info.fine_tuned


def test_the_same_input_is_still_the_same_prepared_data(tmp_path):
    data = shutil.copytree(STORED / "data", tmp_path / "data")
    assert prepare_corpus(toys.corpus(), data).manifest.kept > 2000
    assert (data / "manifest.json").read_bytes() == (STORED / "data/manifest.json").read_bytes()


def test_the_export_serves_and_a_new_version_joins_it(tmp_path):
    base = shutil.copytree(STORED / "export", tmp_path / "export")
    assert ot.export(STORED / "finished-optimized", base) == base / "2"
    assert (
        served(base / "1")
        == served(base / "2")
        == EXPECTED["runs"]["finished-optimized"]["translations"]
    )


def test_keras_files_load():
    ids = ARRAYS["ids"]
    every_layer = keras.saving.load_model(STORED / "layers.keras")
    np.testing.assert_allclose(every_layer(ids), ARRAYS["layers"], atol=1e-5)
    assert int(every_layer.optimizer.iterations) == 1
    assert np.isfinite(every_layer.train_on_batch(ids, ids)).all()
    model = keras.saving.load_model(STORED / "translator.keras")
    np.testing.assert_allclose(model((ids, ids)), ARRAYS["translator"], atol=1e-4)
