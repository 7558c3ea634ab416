import re

import keras
import numpy as np
import pytest
import reference
from backends import MODES, ON_TENSORFLOW, compiled, gradient, numpy, run
from numpy.testing import assert_allclose, assert_array_equal

from optimized_transformer.ops import entmax, entmax15, sparsemax
from optimized_transformer.ops.normalizers import top_log_probabilities
from optimized_transformer.ops.selection import top_k
from optimized_transformer.ops.targets import traced_for

INF = np.inf
ALPHAS = [1.0, 1.001, 1.25, 1.5, 1.8, 2.0]
modes = pytest.mark.parametrize("mode", MODES)


@modes
@pytest.mark.parametrize(
    ("logits", "expected"),
    [
        pytest.param([1, 0.8, 0.1], [0.6, 0.4, 0], id="plain"),
        pytest.param([1, 1], [0.5, 0.5], id="tie"),
        pytest.param([1, 0.5, -INF], [0.75, 0.25, 0], id="masked"),
        pytest.param([[3e8, 2e8], [1e9, 1e9]], [[1, 0], [0.5, 0.5]], id="huge"),
    ],
)
def test_sparsemax_values(logits, expected, mode):
    assert_allclose(run(sparsemax, logits, mode), expected, atol=1e-6)


def test_the_papers_formula_is_the_two_class_case():
    t = np.linspace(-2, 2, 17)
    assert_allclose(run(sparsemax, np.stack([t, 0 * t], 1))[:, 0], np.clip((t + 1) / 2, 0, 1))


@modes
def test_masked_entries_and_rows_have_zero_gradient(mode):
    logits = [[1, 0.5, -INF], [-INF, -INF, -INF]]
    assert_array_equal(run(sparsemax, logits, mode), [[0.75, 0.25, 0], [0, 0, 0]])
    weighted = gradient(lambda z: sparsemax(z) * keras.ops.array([1.0, 2.0, 3.0]))
    assert_allclose(run(weighted, logits, mode), [[-0.5, 0.5, 0], [0, 0, 0]])


@modes
@pytest.mark.parametrize("alpha", [1.0, 1.3, 1.5, 2.0])
@pytest.mark.parametrize("width", [3, 2000, 5001])
def test_nan_stays_in_its_row(alpha, width, mode):
    logits = np.random.default_rng(0).normal(size=(3, width)) * 5
    logits[0, 1], logits[1] = np.nan, -INF
    result = run(lambda z: entmax(z, alpha=alpha), logits, mode)
    assert np.isnan(result[0, 1])
    assert not result[1].any()
    assert_allclose(result[2], reference.entmax(logits[2], alpha), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_exact(dtype):
    assert_array_equal(run(sparsemax, [-512, -520, -520], dtype=dtype), [1, 0, 0])
    assert_array_equal(run(sparsemax, np.ones(4096), dtype=dtype), np.full(4096, 1 / 4096))
    assert keras.ops.dtype(sparsemax(keras.ops.ones(3, dtype))) == dtype


def test_a_mask_works_on_any_axis():
    logits, mask, expected = np.array([[0.5, 9, 0], [1, 0, 1], [0.75, 0, 0.25]])
    assert_allclose(run(lambda z: sparsemax(z, mask=mask > 0), logits), expected)
    inner = (1, 3, 1, 1)
    wide = np.broadcast_to(logits.reshape(inner), (2, 3, 4, 5))
    result = run(lambda z: sparsemax(z, axis=1, mask=mask.reshape(inner) > 0), wide)
    assert_allclose(result, np.broadcast_to(expected.reshape(inner), wide.shape))


@modes
def test_a_support_of_thousands_is_exact(mode):
    logits = (np.random.default_rng(0).normal(size=(2, 32000)) * [[0.001], [3]]).astype("float32")
    result = run(sparsemax, logits, mode)
    assert (result[0] > 0).sum() > 1000
    assert_allclose(result, reference.entmax(logits, 2), atol=2e-7)


@pytest.mark.parametrize("alpha", ALPHAS)
@pytest.mark.parametrize("width", [1, 2, 17, 300, 2500])
def test_values_match_the_reference(alpha, width):
    random = np.random.default_rng(width)
    logits = random.normal(size=(24, width)) * 10 ** random.uniform(-3, 2, (24, 1))
    logits[::4] = logits[::4].round(1)  # Ties.
    logits = (logits + random.normal(size=(24, 1)) * 20).astype("float32")
    result = run(lambda z: entmax(z, alpha=alpha), logits, "xla")
    assert_allclose(result, reference.entmax(logits, alpha), atol=1e-5)
    assert_allclose(result.sum(-1), 1, atol=1e-4)


@pytest.mark.parametrize("alpha", ALPHAS)
def test_gradients_match_finite_differences(alpha):
    logits, weights = np.random.default_rng(1).normal(size=(2, 4, 7)).astype("float32")
    expected = reference.finite_differences(
        lambda z: (reference.entmax(z, alpha) * weights).sum(), logits
    )
    actual = run(
        gradient(lambda z: entmax(z, alpha=alpha) * keras.ops.array(weights)), logits, "xla"
    )
    assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("alpha", [1.0, 1.5, 2.0])
@pytest.mark.parametrize("width", [9, 2500, 5001])
def test_top_log_probabilities(alpha, width):
    logits = np.random.default_rng(2).normal(size=(4, width)) * [[0.01], [0.3], [1], [9]]
    values, indices = top_log_probabilities(keras.ops.array(logits, "float32"), 5, alpha)
    assert_array_equal(indices, np.argsort(-logits)[:, :5])
    expected = -np.sort(-reference.entmax(logits, alpha))[:, :5]
    assert_allclose(np.exp(numpy(values)), expected, atol=1e-5)


@pytest.mark.parametrize("width", [1, 7, 300, 2500])
@pytest.mark.parametrize(
    ("target", "alpha"), [("graph", 2), ("gpu", 2), ("gpu", 1.99), ("gpu", 1.5), ("gpu", 1.05)]
)
def test_each_target_has_the_same_entmax(target, alpha, width):
    logits = np.random.default_rng(4).normal(size=(2, 3, width)) * [[0.01], [1], [9]] + 50
    logits[0, 0, 1:], logits[1, 1] = -INF, -INF
    logits = keras.ops.array(logits, "float32")
    with traced_for(target):
        own = numpy(entmax(logits, alpha=alpha))
    assert_allclose(own, numpy(entmax(logits, alpha=alpha)), atol=1e-6 if alpha == 2 else 1e-5)


@modes
def test_top_k_by_blocks_is_exact(mode):
    values = np.random.default_rng(3).normal(size=(4, 1001)).astype("float32")
    values[0, 64:70] += 9  # All in one block.
    values[1, -1] = 9  # In the block that is padded.
    values[2, :-2] = -INF
    top, indices = run(
        lambda z: keras.ops.stack([keras.ops.cast(part, "float32") for part in top_k(z, 5)]),
        values,
        mode,
    )
    assert_array_equal(top, -np.sort(-values)[:, :5])
    assert_array_equal(
        np.take_along_axis(values, indices.astype(int), 1)[[0, 1, 3]], top[[0, 1, 3]]
    )
    assert indices.max() == 1000


@pytest.mark.parametrize("function", [sparsemax, entmax15, entmax])
def test_as_activation_and_on_symbolic_tensors(function, tmp_path):
    inputs = keras.Input((4,))
    model = keras.Model(inputs, function(keras.layers.Dense(3, activation=function)(inputs) * 3))
    model.save(tmp_path / "model.keras")
    x = np.random.default_rng(0).normal(size=(2, 4))
    assert_allclose(numpy(keras.saving.load_model(tmp_path / "model.keras")(x)), numpy(model(x)))
    assert_allclose(numpy(model(x)).sum(-1), 1, atol=1e-6)


@pytest.mark.parametrize("alpha", [0.9, 2.1, "sparse"])
def test_bad_alpha_is_refused(alpha):
    with pytest.raises(ValueError, match="alpha in"):
        entmax([1.0], alpha=alpha)


@pytest.mark.skipif(not ON_TENSORFLOW, reason="reads TensorFlow's compiled program")
@pytest.mark.parametrize("width", [1500, 5001])
def test_compiled_sparsemax_sorts_no_whole_row(width):
    step = compiled(lambda z: sparsemax(z), "xla")
    program = step.experimental_get_compiler_ir(keras.ops.ones((8, width)))("optimized_hlo")
    assert not re.search(r"\[8,\d{3,}\].* sort\(", program)


@modes
@pytest.mark.parametrize("alpha", [1.0, 1.3, 1.5, 2.0])
def test_hessian_vector_products_match_finite_differences(alpha, mode):
    logits, weights, direction = np.random.default_rng(1).normal(size=(3, 4, 7)).astype("float32")

    def along(step):
        def value(z):
            return (reference.entmax(z, alpha) ** 2 * weights).sum()

        return reference.finite_differences(value, logits + step * direction.astype("f8"), 1e-5)

    def slope(z):
        squares = gradient(lambda z: entmax(z, alpha=alpha) ** 2 * keras.ops.array(weights))
        return squares(z) * keras.ops.array(direction)

    assert_allclose(
        run(gradient(slope), logits, mode), (along(1e-4) - along(-1e-4)) / 2e-4, atol=1e-3
    )


@modes
@pytest.mark.parametrize("width", [3, 2000, 5001])
def test_no_rows_give_no_rows(width, mode):
    assert run(entmax15, np.zeros((0, width)), mode).shape == (0, width)
    assert run(gradient(sparsemax), np.zeros((2, 0, width)), mode).shape == (2, 0, width)
