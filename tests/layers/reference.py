"""Entmax and its loss in float64, by bisection: nothing is shared with the package."""

import numpy as np


def entmax(logits, alpha):
    z = np.asarray(logits, np.float64)
    z = z - z.max(-1, keepdims=True)
    if alpha == 1:
        return np.exp(z) / np.exp(z).sum(-1, keepdims=True)
    z = z * (alpha - 1)
    low, high = np.full_like(z[..., :1], -1), np.zeros_like(z[..., :1])
    for _ in range(70):
        middle = (low + high) / 2
        p = np.maximum(z - middle, 0) ** (1 / (alpha - 1))
        over = p.sum(-1, keepdims=True) >= 1
        low, high = np.where(over, middle, low), np.where(over, high, middle)
    return p


def entropy(p, alpha):
    if alpha == 1:
        return -(p * np.log(np.where(p > 0, p, 1))).sum(-1)
    return (1 - (p**alpha).sum(-1)) / (alpha * (alpha - 1))


def loss(q, logits, alpha):
    p = entmax(logits, alpha)
    return ((p - q) * logits).sum(-1) + entropy(p, alpha) - entropy(q, alpha)


def finite_differences(function, x, step=1e-6):
    x = np.asarray(x, np.float64)
    nudges = np.eye(x.size).reshape(-1, *x.shape) * step
    slopes = [(function(x + nudge) - function(x - nudge)) / (2 * step) for nudge in nudges]
    return np.reshape(slopes, x.shape)
