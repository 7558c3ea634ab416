"""Finds entmax's threshold: the t at which the weights of a row sum to one."""

import math
from collections.abc import Callable

from keras import ops

from optimized_transformer.ops.selection import take_rows, top_k
from optimized_transformer.ops.targets import present_target
from optimized_transformer.ops.tensors import Tensor, merge_leading, row_max, row_peak, row_sum

_WIDE_ROW = 1024
_CANDIDATES = 32
_TOLERANCE = 1e-5
_MAX_NEWTON_STEPS = 64
_COUNTED_NEWTON_STEPS = 12


def largest(logits: Tensor) -> Tensor | None:
    """The values in which a wide row's support is looked for first; None for a narrow row."""
    width = logits.shape[-1]
    return top_k(logits, _CANDIDATES)[0] if width and width >= _WIDE_ROW else None


def peak_and_threshold(logits: Tensor, top: Tensor | None, alpha: float) -> tuple[Tensor, Tensor]:
    """Each row's maximum, and the threshold measured from it. `top` is its largest values."""
    if top is None:
        peak = row_peak(logits)
        return peak, _short_threshold(logits, peak, alpha)
    peak, bound, goes_on = _bound_by(top, alpha)
    return peak, _newton(logits, peak, bound, alpha, ops.any(goes_on))


def threshold_by_rows(logits: Tensor, top: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
    """As `peak_and_threshold`, but reads only the rows that `top` does not settle. Not for XLA."""
    peak, bound, goes_on = _bound_by(top, alpha)
    (rows,) = ops.nonzero(goes_on[:, 0])
    whole, own_peak, start = (take_rows(tensor, rows) for tensor in (logits, peak, bound))
    exact = _newton(whole, own_peak, start, alpha, ops.any(goes_on))
    return peak, ops.scatter_update(bound, rows[:, None], exact)


def _bound_by(top: Tensor, alpha: float) -> tuple[Tensor, Tensor, Tensor]:
    """A subset's threshold is a lower bound, and exact unless the support goes on past it."""
    peak = row_peak(top)
    bound = _short_threshold(top, peak, alpha)
    return peak, bound, weights_of(-row_max(-top) - peak - bound, alpha) > 0


def _short_threshold(logits: Tensor, peak: Tensor, alpha: float) -> Tensor:
    if alpha == 2 and present_target() == "graph":
        return _sparsemax_by_columns(logits, peak)
    if alpha == 2 and present_target() == "gpu":
        return _sparsemax_by_pairs(logits - peak)
    # The start gives the largest logit a weight of one, so it is a lower bound.
    threshold = ops.zeros_like(peak) + {2.0: -1.0, 1.5: -2.0}.get(alpha, 0.0)
    if present_target() != "gpu":
        return _newton(logits, peak, threshold, alpha, True)
    for _ in range(_COUNTED_NEWTON_STEPS):
        threshold, _ = _newton_step(logits, peak, threshold, alpha)
    return threshold


def _sparsemax_by_pairs(logits: Tensor) -> Tensor:
    """No loop: a logit is in the support if the others stand less than one above it in all."""
    above = ops.sum(_clip_below(logits[..., None, :] - logits[..., None], 0.0), axis=-1)
    inside = ops.logical_and(above < 1, logits != -math.inf)
    support = ops.maximum(row_sum(ops.cast(inside, logits.dtype)), 1.0)
    return (row_sum(ops.where(inside, logits, 0.0)) - 1) / support


def _sparsemax_by_columns(logits: Tensor, peak: Tensor) -> Tensor:
    """`_newton` in few ops, each along the long axis. Unfused, that takes a third of the time."""
    columns = ops.transpose(merge_leading(logits - peak))  # [width, rows]

    def improve(threshold: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        weights = ops.relu(columns - threshold)
        excess = ops.relu(ops.sum(weights, axis=0) - 1)
        support = ops.maximum(ops.sum(ops.sign(weights), axis=0), 1.0)
        return threshold + excess / support, ops.any(excess > _TOLERANCE)

    threshold = _repeat(improve, ops.zeros_like(ops.reshape(peak, (-1,))) - 1, True)
    return ops.reshape(threshold, ops.shape(peak))


def _newton(logits: Tensor, peak: Tensor, start: Tensor, alpha: float, needed: Tensor) -> Tensor:
    """Raises the threshold until the weights sum to one."""
    return _repeat(lambda at, _: _newton_step(logits, peak, at, alpha), start, needed)


def _newton_step(
    logits: Tensor, peak: Tensor, threshold: Tensor, alpha: float
) -> tuple[Tensor, Tensor]:
    """A better threshold, and whether any row needed it.

    This is Newton's method on mass ^ (alpha - 1), which is convex and nearly linear. For
    sparsemax the step is (mass - 1) / support size, and it ends on the exact threshold.
    """
    weights = weights_of(logits - peak - threshold, alpha)
    mass, slope = row_sum(weights), row_sum(slopes_of(weights, alpha))
    if alpha == 2:
        excess = mass - 1
    else:
        excess = -mass * ops.expm1((1 - alpha) * ops.log(mass)) / (alpha - 1)
    moved = threshold + ops.where(mass == 0, 0.0, excess / slope)
    # NaN compares false, so it ends the loop too.
    return moved, ops.any(ops.logical_and(ops.abs(mass - 1) > _TOLERANCE, moved != threshold))


def _repeat(improve: Callable[..., tuple[Tensor, Tensor]], start: Tensor, needed: Tensor) -> Tensor:
    threshold, _ = ops.while_loop(
        lambda _, going: going,
        improve,
        (start, ops.convert_to_tensor(needed)),
        maximum_iterations=_MAX_NEWTON_STEPS,
    )
    return ops.stop_gradient(threshold)


def weights_of(gap: Tensor, alpha: float) -> Tensor:
    """The unnormalised probability of a logit that stands `gap` above the threshold."""
    if alpha == 2:
        return ops.relu(gap) if present_target() == "graph" else _clip_below(gap, 0.0)
    if alpha == 1.5:
        return ops.square(_clip_below(gap, 0.0) / 2)
    # The same power with its origin moved, which keeps its precision as alpha nears one.
    return ops.exp(ops.log1p(_clip_below((alpha - 1) * gap, -1.0)) / (alpha - 1))


def _clip_below(values: Tensor, floor: float) -> Tensor:
    return ops.where(values < floor, floor, values)  # Unlike `maximum`, keeps NaN everywhere.


def slopes_of(weights: Tensor, alpha: float) -> Tensor:
    """The derivative of each weight by its logit: p ^ (2 - alpha) on the support."""
    if alpha == 1:
        return weights
    if alpha == 2:
        return ops.cast(weights > 0, weights.dtype)
    inside = ops.where(weights == 0, 1.0, weights)  # The power's own slope is infinite at zero.
    slopes = ops.sqrt(inside) if alpha == 1.5 else ops.power(inside, 2 - alpha)
    return ops.where(weights == 0, 0.0, slopes)
