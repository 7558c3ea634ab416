"""Sparse normalisers: sparsemax, 1.5-entmax and general entmax.

Each maps logits z to p = [(alpha - 1) (z - t)]_+ ^ (1 / (alpha - 1)), with the threshold t
that makes p sum to one. alpha = 1 is softmax and alpha = 2 is sparsemax.
"""

import math
from typing import Any, TypeAlias

import keras
from keras import ops

Tensor: TypeAlias = Any
Normalizer: TypeAlias = str | float

ALPHAS = {"softmax": 1.0, "entmax15": 1.5, "sparsemax": 2.0}
serializable = keras.saving.register_keras_serializable("optimized_transformer")

_WIDE_ROW = 1024
_CANDIDATES = 32
_SEARCH_CANDIDATES = 16  # A trained model's support is small.
_BLOCK = 32
_TOLERANCE = 1e-5
_MAX_NEWTON_STEPS = 64


def alpha_of(normalizer: Normalizer) -> float:
    """Returns the alpha of "softmax", "entmax15", "sparsemax", or a number from 1 to 2."""
    alpha = ALPHAS.get(normalizer) if isinstance(normalizer, str) else normalizer
    if alpha is None or not 1 <= alpha <= 2:
        raise ValueError(f"Expected one of {list(ALPHAS)} or alpha in [1, 2], got {normalizer!r}")
    return float(alpha)


@serializable
def sparsemax(logits: Tensor, axis: int = -1, mask: Tensor = None) -> Tensor:
    """Projects logits onto the probability simplex. Arguments are those of `entmax`.

    >>> keras.ops.convert_to_numpy(sparsemax([1.0, 0.5, -1.0])).tolist()
    [0.75, 0.25, 0.0]
    """
    return entmax(logits, axis, mask, alpha=2.0)


@serializable
def entmax15(logits: Tensor, axis: int = -1, mask: Tensor = None) -> Tensor:
    """Entmax at alpha 1.5, between softmax and sparsemax. Arguments are those of `entmax`."""
    return entmax(logits, axis, mask, alpha=1.5)


@serializable
def entmax(logits: Tensor, axis: int = -1, mask: Tensor = None, *, alpha: float = 1.5) -> Tensor:
    """Normalises logits into probabilities that can be exactly zero.

    Args:
        logits: Any shape. Minus infinity counts as masked.
        axis: The axis that sums to one.
        mask: Booleans that broadcast to `logits`; False gets probability zero.
            A row that is wholly masked gives zeros.
        alpha: From 1 (softmax) to 2 (sparsemax).

    Returns:
        Probabilities with the shape and float type of `logits`.
    """
    alpha = alpha_of(alpha)
    if isinstance(logits, keras.KerasTensor):
        return _SymbolicEntmax(axis, alpha)(logits, mask)
    logits = ops.convert_to_tensor(logits)
    rows = at_least_float32(logits)
    dtype = logits.dtype if keras.backend.is_float_dtype(logits.dtype) else rows.dtype
    if mask is not None:
        rows = ops.where(ops.cast(mask, "bool"), rows, -math.inf)

    @ops.custom_gradient
    def normalize(rows: Tensor) -> Tensor:
        result = probabilities(rows, alpha)

        def gradient(*args: Tensor, upstream: Tensor = None) -> Tensor:
            return _jacobian_product(result, args[0] if upstream is None else upstream, alpha)

        return result, gradient

    if axis in (-1, len(rows.shape) - 1):
        return ops.cast(normalize(rows), dtype)
    return ops.cast(ops.swapaxes(normalize(ops.swapaxes(rows, axis, -1)), axis, -1), dtype)


class _SymbolicEntmax(keras.Operation):
    """Lets `entmax` stand in a Functional model, like the functions of `keras.ops`."""

    def __init__(self, axis: int, alpha: float, name: str | None = None):
        super().__init__(name=name)
        self.axis, self.alpha = axis, alpha

    def call(self, logits: Tensor, mask: Tensor = None) -> Tensor:
        return entmax(logits, self.axis, mask, alpha=self.alpha)

    def compute_output_spec(self, logits: Tensor, mask: Tensor = None) -> Tensor:
        return keras.KerasTensor(logits.shape, logits.dtype)


serializable(_SymbolicEntmax)


def at_least_float32(values: Tensor) -> Tensor:
    values = ops.convert_to_tensor(values)
    return values if ops.dtype(values) == "float64" else ops.cast(values, "float32")


def row_sum(values: Tensor) -> Tensor:
    return ops.sum(values, axis=-1, keepdims=True)


def row_peak(logits: Tensor) -> Tensor:
    """The maximum of each row, or zero for a row that is wholly masked."""
    peak = ops.max(logits, axis=-1, keepdims=True)
    return ops.where(peak == -math.inf, 0.0, peak)


def probabilities(logits: Tensor, alpha: float) -> Tensor:
    """Entmax over the last axis of float32 logits, as a value only: it passes no gradient."""
    logits = ops.stop_gradient(logits)
    if alpha == 1:
        weights = ops.exp(logits - row_peak(logits))
        return weights * (1 / ops.maximum(row_sum(weights), 1e-30))
    peak, threshold = _peak_and_threshold(logits, _largest(logits), alpha)
    return _weights(logits - peak - threshold, alpha)


def top_log_probabilities(logits: Tensor, count: int, alpha: float) -> tuple[Tensor, Tensor]:
    """The log-probabilities and indices of each row's `count` likeliest classes.

    The rest of the row is never normalised. Outside the support the value is minus infinity.
    """
    if alpha == 1:
        top, indices = top_k(logits, count)
        peak = row_peak(top)
        total = ops.maximum(row_sum(ops.exp(logits - peak)), 1e-30)
        return top - peak - ops.log(total), indices
    top, indices = top_k(logits, min(max(count, _SEARCH_CANDIDATES), logits.shape[-1]))
    peak, threshold = _peak_and_threshold(logits, top, alpha)
    top, places = ops.top_k(top, count)
    indices = ops.take_along_axis(indices, places, axis=-1)
    return ops.log(_weights(top - peak - threshold, alpha)), indices


def top_k(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As `ops.top_k`, but a wide row is searched only in the `count` blocks that peak highest.

    Never slice the results: XLA then misses that it is a top-k, and sorts whole rows.
    """
    *leading, width = ops.shape(values)
    if width < 4 * count * _BLOCK:
        return ops.top_k(values, count)
    per_row, rows = -(-width // _BLOCK), ops.reshape(values, (-1, width))
    padded = ops.pad(rows, ((0, 0), (0, -width % _BLOCK)), constant_values=-math.inf)
    blocks = ops.reshape(padded, (-1, _BLOCK))
    _, best = ops.top_k(ops.reshape(ops.max(blocks, axis=-1), (-1, per_row)), count)
    first = ops.arange(ops.shape(rows)[0], dtype="int32")[:, None] * per_row
    candidates = ops.reshape(ops.take(blocks, first + best, axis=0), (-1, count * _BLOCK))
    top, places = ops.top_k(candidates, count)
    indices = ops.take_along_axis(best, places // _BLOCK, axis=1) * _BLOCK + places % _BLOCK
    indices = ops.minimum(indices, width - 1)  # Padding can tie with a masked value.
    return ops.reshape(top, (*leading, count)), ops.reshape(indices, (*leading, count))


def _largest(logits: Tensor) -> Tensor | None:
    width = logits.shape[-1]
    return top_k(logits, _CANDIDATES)[0] if width and width >= _WIDE_ROW else None


def _peak_and_threshold(logits: Tensor, top: Tensor | None, alpha: float) -> tuple[Tensor, Tensor]:
    """Each row's maximum, and the threshold measured from it. `top` is its largest values."""
    peak = row_peak(logits if top is None else top)
    # The start gives the largest logit a weight of one, so it is a lower bound.
    start = ops.zeros_like(peak) + {2.0: -1.0, 1.5: -2.0}.get(alpha, 0.0)
    if top is None:
        return peak, _newton(logits, peak, start, alpha, True)
    # A subset's threshold is a lower bound too, and exact if the support ends inside the subset.
    bound = _newton(top, peak, start, alpha, True)
    last = ops.min(top, axis=-1, keepdims=True)
    support_goes_on = ops.any(_weights(last - peak - bound, alpha) > 0)
    return peak, _newton(logits, peak, bound, alpha, support_goes_on)


def _newton(logits: Tensor, peak: Tensor, start: Tensor, alpha: float, needed: Tensor) -> Tensor:
    """Raises the threshold until the weights sum to one.

    This is Newton's method on mass ^ (alpha - 1), which is convex and nearly linear. For
    sparsemax the step is (mass - 1) / support size, and it ends on the exact threshold.
    """

    def improve(threshold: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        weights = _weights(logits - peak - threshold, alpha)
        mass, slope = row_sum(weights), row_sum(_slopes(weights, alpha))
        if alpha == 2:
            excess = mass - 1
        else:
            excess = -mass * ops.expm1((1 - alpha) * ops.log(mass)) / (alpha - 1)
        moved = threshold + ops.where(mass == 0, 0.0, excess / slope)
        # NaN compares false, so it ends the loop too.
        return moved, ops.any(ops.logical_and(ops.abs(mass - 1) > _TOLERANCE, moved != threshold))

    threshold, _ = ops.while_loop(
        lambda _, going: going,
        improve,
        (start, ops.convert_to_tensor(needed)),
        maximum_iterations=_MAX_NEWTON_STEPS,
    )
    return ops.stop_gradient(threshold)


def _weights(gap: Tensor, alpha: float) -> Tensor:
    """The unnormalised probability of a logit that stands `gap` above the threshold."""
    if alpha == 2:
        return _clip_below(gap, 0.0)
    if alpha == 1.5:
        return ops.square(_clip_below(gap, 0.0) / 2)
    # The same power with its origin moved, which keeps its precision as alpha nears one.
    return ops.exp(ops.log1p(_clip_below((alpha - 1) * gap, -1.0)) / (alpha - 1))


def _clip_below(values: Tensor, floor: float) -> Tensor:
    return ops.where(values < floor, floor, values)  # Unlike `maximum`, keeps NaN everywhere.


def _slopes(weights: Tensor, alpha: float) -> Tensor:
    """The derivative of each weight by its logit: p ^ (2 - alpha) on the support."""
    if alpha == 1:
        return weights
    if alpha == 2:
        return ops.cast(weights > 0, weights.dtype)
    return ops.sqrt(weights) if alpha == 1.5 else ops.power(weights, 2 - alpha)


def _jacobian_product(result: Tensor, upstream: Tensor, alpha: float) -> Tensor:
    slopes = _slopes(result, alpha)
    scaled = ops.where(slopes == 0, 0.0, slopes * upstream)  # Upstream may be infinite at a zero.
    return scaled - slopes * (row_sum(scaled) / ops.maximum(row_sum(slopes), 1e-30))
