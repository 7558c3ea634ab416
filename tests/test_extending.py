"""A user's own classes, from a file of their own."""

import csv
import subprocess
import sys
import typing

import keras
import numpy as np
import pytest
import toys
from test_export import LINES, serve

import optimized_transformer as ot
from optimized_transformer.config import ModelSettings
from optimized_transformer.errors import UserError
from optimized_transformer.models.architectures import ARCHITECTURES
from optimized_transformer.models.transformer import POSITION_CODERS
from optimized_transformer.store.files import read_arrays

EXAMPLE = toys.ROOT / "examples/learned_positions.py"


def test_every_built_in_name_in_the_settings_has_a_class():
    def names(field):
        return set(
            typing.get_args(typing.get_args(ModelSettings.model_fields[field].annotation)[0])
        )

    assert names("architecture") == ARCHITECTURES.keys()
    assert names("source_positions") | names("target_positions") == POSITION_CODERS.keys()


def test_the_example_trains_resumes_translates_and_exports(data, tmp_path):
    run, own = tmp_path / "run", ["--import", EXAMPLE]
    train = ["train", "--data", data.folder, "--out", run, "--preset", "transformer", *own]
    train += toys.set_flags(toys.SMALL | {"model.target_positions": "example>LearnedPositions"})
    toys.cli(*train, "--steps", 10)
    assert "Resuming at step 10" in toys.cli(*train, "--steps", 500).stderr
    text = "\n".join(LINES[:20])
    translations = toys.cli("translate", "--model", run, *own, text=text).stdout.splitlines()
    assert (
        sum(line == pair[1] for line, pair in zip(translations, toys.pairs(20, 7), strict=True))
        >= 15
    )
    toys.cli("export", "--model", run, "--out", tmp_path / "out", *own)
    assert serve(tmp_path / "out/1")(LINES[:20])[0] == translations
    assert "--import" in toys.cli("translate", "--model", run, text=text, check=False).stderr


@keras.saving.register_keras_serializable("tests")
class Noisy(ot.models.Transformer):
    """With layers that have no names, random state, a moving average and a penalty."""

    def create_layers(self):
        super().create_layers()
        dense = keras.layers.Dense(
            self.settings.width, kernel_regularizer=keras.regularizers.L2(10.0)
        )
        self.extra = [dense, keras.layers.Dropout(0.3), keras.layers.BatchNormalization()]

    def encode(self, source, training=False):
        states, mask = super().encode(source, training)
        dense, dropout, norm = self.extra
        states = norm(dropout(dense(states), training=training), training=training)
        return ot.models.Memory(states, mask)


def test_a_users_model_of_stock_layers_resumes_exactly(data, tmp_path):
    def train(name, stop_at=None):
        stop = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: (
                setattr(stop.model, "stop_training", True) if batch == stop_at else None
            )
        )
        run = toys.train(
            data, tmp_path / name, "transformer", {"model.architecture": "Noisy"}, [stop], steps=40
        )
        return run, stop.model.network

    whole, network = train("whole")
    assert train("broken", stop_at=6)[0].progress().step == 7
    states = [
        read_arrays(run.checkpoint_path(40), "training_state/progress")
        for run in (whole, train("broken")[0])
    ]
    np.testing.assert_equal(*states)
    dense, _, norm = network.extra
    assert np.abs(norm.moving_variance - 1).max() > 0.1 and np.std(dense.kernel) < 0.12


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.source_positions": "Nowhere"}, "no class Nowhere is registered"),
        ({"model.architecture": "EncoderBlock"}, "not a subclass of TranslationModel"),
        ({"model.target_positions": "Sparsemax"}, "needs the methods start and step"),
    ],
)
def test_a_class_that_cannot_serve_is_refused_and_no_run_is_left(data, tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        toys.train(data, tmp_path, changes=changes)
    assert not (tmp_path / "run.json").exists()


@pytest.mark.slow
def test_the_example_gets_a_row_in_the_report(tmp_path):
    train, test = (
        toys.write_pairs(tmp_path, name, toys.pairs(n, n)) for name, n in (("a", 900), ("b", 20))
    )
    command = [
        sys.executable,
        "-m",
        "experiments.reproduce",
        "--scale",
        "custom",
        "--root",
        tmp_path,
    ]
    command += ["--source", train[0], "--target", train[1], "--test", "b", *test]
    command += ["--source-lang", "zh", "--target-lang", "en", "--systems", "transformer"]
    command += [
        "--import",
        EXAMPLE,
        "--add",
        "learned",
        "transformer",
        "model.source_positions=LearnedPositions",
    ]
    command += toys.set_flags(toys.SMALL | {"training.steps": 200})
    subprocess.run(command, cwd=toys.ROOT, check=True)
    with (tmp_path / "runs/reports/custom/figure1.csv").open(encoding="utf-8") as file:
        baseline, learned = csv.DictReader(file)
    assert learned["system"] == "learned" and float(learned["measured b"]) > 0
    assert learned["measured gain"]
