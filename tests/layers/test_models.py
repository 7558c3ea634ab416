import keras
import numpy as np
import pytest
from backends import ON_TENSORFLOW, ON_TORCH, compiled, gradient, numpy
from keras import ops
from numpy.testing import assert_allclose, assert_array_equal

from optimized_transformer.config import DecodingSettings
from optimized_transformer.errors import UserError
from optimized_transformer.losses import EntmaxLoss
from optimized_transformer.models import build_model
from optimized_transformer.presets import PRESETS, SIZES, preset_settings
from optimized_transformer.text.symbols import Symbols

if ON_TENSORFLOW:
    from optimized_transformer.translation.ids import force_ids, search_ids
    from optimized_transformer.translation.search import length_penalty

searches = pytest.mark.skipif(not ON_TENSORFLOW, reason="the search is TensorFlow's")

SMALL = {"model.width": 16, "model.embedding_width": 12, "model.feed_forward_width": 16}
SOURCE = np.array([[4, 5, 6, 7, 8, 9, 2], [7, 4, 2, 0, 0, 0, 0]], "int32")
ARCHITECTURES = ["optimized", "best", "rnnsearch", "convs2s", "rnn"]


def small_model(preset, **changes):
    keras.utils.set_random_seed(0)
    settings = preset_settings(
        preset, "tiny", SMALL | {f"model.{k}": v for k, v in changes.items()}
    )
    return build_model(settings.model, Symbols(12), Symbols(11))


@pytest.fixture(scope="module", params=[*ARCHITECTURES, "as_t5"])
def model(request):
    if request.param == "as_t5":
        relative = dict.fromkeys(("source_positions", "target_positions"), "relative")
        shape = {"rms_norm": True, "biases": False, "gated": True, "tie_output": False}
        return small_model(
            "best", **relative, **shape, heads=3, head_width=4, activation="gelu_tanh"
        )
    return small_model(request.param)


def test_base_has_the_parameters_of_table_1():
    with keras.StatelessScope(initialize_variables=False):
        base = build_model(preset_settings("optimized", "base").model, Symbols(9), Symbols(9))
    sizes = {name: np.prod(weight.shape) for name, weight in base.named_weights().items()}
    assert sum(n for name, n in sizes.items() if "coder_" in name) == 44_138_496
    assert sum(n for name, n in sizes.items() if "positions" in name) == 1_574_912
    keras.backend.clear_session()


def test_every_preset_is_valid_at_every_size_on_one_budget():
    for size in SIZES:
        budgets = {
            (s.steps, s.batch_tokens, s.accumulate, s.buckets)
            for s in (preset_settings(preset, size).training for preset in PRESETS)
        }
        assert len(budgets) == 1


def test_a_bidirectional_target_coder_is_refused():
    with pytest.raises(UserError, match="word to be predicted"):
        small_model("optimized", target_positions="bilstm")


def test_names_cover_every_weight(model):
    assert {id(w) for w in model.named_weights().values()} == {id(w) for w in model.weights}


@pytest.mark.parametrize("training", [False, True])
def test_no_position_sees_a_later_one(model, training):
    def logits(target):
        with keras.StatelessScope():  # The same dropout in both calls.
            return numpy(model((SOURCE[:1], np.array([target])), training=training))

    first, second = logits([1, 5, 6, 7]), logits([1, 5, 9, 9])
    assert_allclose(first[:, :2], second[:, :2], atol=1e-6)
    assert np.abs(first[:, 2:] - second[:, 2:]).max() > 1e-4


@pytest.mark.parametrize(("source_length", "target_length"), [(7, 3), (3, 7)])
def test_the_first_position_sees_the_last_source_token(source_length, target_length):
    model = small_model("transformer")
    sources = np.full((2, source_length), 5)
    sources[1, -1] = 6
    logits = numpy(model((sources, np.ones((2, target_length), "int32"))))
    assert np.abs(logits[0, 0] - logits[1, 0]).max() > 1e-4


def test_padding_changes_neither_loss_nor_gradient(model):
    target = np.array([[5, 6, 7, 2], [8, 2, 0, 0]], "int32")
    table = model.source_embedding.table

    def loss_and_gradient(rows, length):
        x, y = (np.pad(t, ((0, rows), (0, length - t.shape[1]))) for t in (SOURCE, target))

        def loss(values):
            with keras.StatelessScope([(table, values)]):
                return EntmaxLoss(model.alpha, ignore_class=0)(
                    y, model((x, model.decoder_inputs(y)))
                )

        both = compiled(lambda values: (loss(values), gradient(loss)(values)), "xla")
        return [numpy(result) for result in both(ops.convert_to_tensor(table))]

    for short, long in zip(loss_and_gradient(0, 8), loss_and_gradient(1, 64), strict=True):
        assert np.abs(short).max() > 0
        assert_allclose(long, short, atol=1e-5)


@searches
def test_cached_search_agrees_with_teacher_forcing(model):
    """Beams are reordered at every step, so this also holds `reorder` and the caches."""
    settings = DecodingSettings(beam_size=3, prune=0, max_output_ratio=0.5, max_output_extra=4)
    beams = compiled(lambda ids: search_ids([model], ids, settings, 3), "graph")(SOURCE)
    tokens = ops.convert_to_numpy(beams.tokens).reshape(6, -1)
    totals = force_ids([model], np.repeat(SOURCE, 3, axis=0), tokens)
    expected = numpy(totals / length_penalty((tokens != 0).sum(1), 1.0))
    assert np.isfinite(expected).all()
    assert_allclose(numpy(beams.scores).ravel(), expected, atol=1e-4)


@searches
@pytest.mark.parametrize("preset", ARCHITECTURES)
def test_a_one_hot_model_gives_one_bounded_result_without_special_symbols(preset):
    model = small_model(preset, output="sparsemax", output_bias=True)
    settings = DecodingSettings(max_output_ratio=1, max_output_extra=2)

    @lambda function: compiled(function, "graph")
    def search(bias):
        with keras.StatelessScope([(model.output_bias, bias)]):
            return search_ids([model], SOURCE, settings, 5)

    def rigged(favourites):
        bias = np.zeros(11, "float32")
        bias[favourites] = 1000 * np.arange(len(favourites), 0, -1)
        return [ops.convert_to_numpy(part) for part in search(bias)]

    tokens, scores = rigged([7])  # One-hot, and it loops.
    assert_array_equal(np.isfinite(scores).sum(1), [1, 1])
    assert_array_equal(tokens[:, 0], [[7] * 9, [7] * 5 + [0] * 4])
    tokens, _ = rigged([0, 1, 3, 2, 8])  # Wants padding, start, unknown, and then to end at once.
    assert_array_equal(tokens[:, 0], [[8, 2], [8, 2]])


def test_rnnsearch_attention_depends_on_the_decoder_state():
    model = small_model("rnnsearch")
    states = np.random.default_rng(0).normal(size=(2, 2, 16)).astype("float32") * 2
    weights = numpy(model.attend(model.encode(SOURCE), states)[1])
    assert np.abs(weights[0, 0] - weights[0, 1]).max() > 1e-3
    assert not weights[1, :, 3:].any()


def test_plain_keras_fits_and_saves_a_model(tmp_path):
    model = small_model("optimized")
    model.compile(
        keras.optimizers.Adam(0.01), EntmaxLoss(2, ignore_class=0), jit_compile=not ON_TORCH
    )
    target = SOURCE[:, ::-1] % 7 + 2
    inputs = (SOURCE, numpy(model.decoder_inputs(target)).astype("int32"))
    losses = model.fit(inputs, target, epochs=20, verbose=0).history["loss"]
    assert losses[-1] < 0.8 * losses[0]
    model.save(tmp_path / "model.keras")
    assert_allclose(
        numpy(keras.saving.load_model(tmp_path / "model.keras")(inputs)), numpy(model(inputs))
    )


def test_a_batch_of_no_rows_gives_no_logits(model):
    assert tuple(model((SOURCE[:0], SOURCE[:0, :3])).shape) == (0, 3, 11)
