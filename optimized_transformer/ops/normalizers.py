"""Sparse normalisers: sparsemax, 1.5-entmax and general entmax.

Each maps logits z to p = [(alpha - 1) (z - t)]_+ ^ (1 / (alpha - 1)), with the threshold t
that makes p sum to one. alpha = 1 is softmax and alpha = 2 is sparsemax.
"""

import math

import keras
from keras import ops

from optimized_transformer.ops.gradients import with_gradient
from optimized_transformer.ops.selection import top_k
from optimized_transformer.ops.tensors import (
    Tensor,
    at_least_float32,
    row_peak,
    row_sum,
    serializable,
)
from optimized_transformer.ops.threshold import (
    largest,
    peak_and_threshold,
    slopes_of,
    threshold_by_rows,
    weights_of,
)

type Normalizer = str | float

ALPHAS = {"softmax": 1.0, "entmax15": 1.5, "sparsemax": 2.0}
_SEARCH_CANDIDATES = 8  # A trained model's support is small.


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
    is_last = axis in (-1, len(rows.shape) - 1)
    rows = rows if is_last else ops.swapaxes(rows, axis, -1)
    result = differentiable(rows, probabilities(rows, alpha), alpha)
    return ops.cast(result if is_last else ops.swapaxes(result, axis, -1), dtype)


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


def probabilities(logits: Tensor, alpha: float) -> Tensor:
    """Entmax over the last axis of float32 logits, as a value only: it passes no gradient."""
    logits = ops.stop_gradient(logits)
    if alpha == 1:
        weights = ops.exp(logits - row_peak(logits))
        return weights * (1 / ops.maximum(row_sum(weights), 1e-30))
    peak, threshold = peak_and_threshold(logits, largest(logits), alpha)
    return weights_of(logits - peak - threshold, alpha)


def differentiable(logits: Tensor, p: Tensor, alpha: float) -> Tensor:
    """`p`, the `probabilities` of `logits`, with its derivatives of every order."""

    def jacobian_product(upstream: Tensor, logits: Tensor, p: Tensor) -> Tensor:
        slopes = slopes_of(p, alpha)
        scaled = slopes * ops.where(slopes == 0, 0.0, upstream)  # It may be infinite at a zero.
        total = row_sum(slopes)
        return scaled - slopes * (row_sum(scaled) / ops.where(total == 0, 1.0, total))

    return with_gradient(logits, p, jacobian_product)


def top_log_probabilities(logits: Tensor, count: int, alpha: float) -> tuple[Tensor, Tensor]:
    """The log-probabilities and indices of the `count` likeliest in each of [rows, width].

    The rest of the row is never normalised. Outside the support the value is minus infinity.
    """
    if alpha == 1:
        top, indices = top_k(logits, count)
        peak = row_peak(top)
        total = ops.maximum(row_sum(ops.exp(logits - peak)), 1e-30)
        return top - peak - ops.log(total), indices
    top, indices = top_k(logits, min(max(count, _SEARCH_CANDIDATES), logits.shape[-1]))
    peak, threshold = threshold_by_rows(logits, top, alpha)
    return ops.log(weights_of(top - peak - threshold, alpha)[:, :count]), indices[:, :count]


def search_probabilities(logits: Tensor, alpha: float) -> Tensor:
    """`probabilities` of [rows, width] in fewer passes, for a plain graph."""
    if alpha == 1:
        return ops.softmax(logits)
    top, _ = top_k(logits, min(_SEARCH_CANDIDATES, logits.shape[-1]))
    peak, threshold = threshold_by_rows(logits, top, alpha)
    return weights_of(logits - (peak + threshold), alpha)
