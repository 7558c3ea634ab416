"""What changes as training goes on: the learning rate, and the dense start."""

import math

from optimized_transformer.config import Settings, TrainingSettings
from optimized_transformer.ops import alpha_of


def budget_used(settings: TrainingSettings, step: int, seconds: float) -> float:
    """The share of the steps or of the time budget that is spent, whichever is larger."""
    of_time = seconds / (60 * settings.max_minutes) if settings.max_minutes else 0.0
    return min(1.0, max(step / settings.steps, of_time))


def learning_rate(settings: TrainingSettings, step: int, seconds: float = 0.0) -> float:
    """The rate of the update that follows `step` finished ones."""
    warmup, used = max(settings.warmup_steps, 1), budget_used(settings, step, seconds)
    decay = {
        "inverse_sqrt": math.sqrt(warmup / max(step + 1, warmup)),
        "linear": 1 - used,
        "cosine": (1 + math.cos(math.pi * used)) / 2,
        "constant": 1.0,
    }[settings.decay]
    return settings.learning_rate * min(1.0, (step + 1) / warmup) * decay


def has_dense_start(settings: Settings) -> bool:
    return alpha_of(settings.model.output) > 1 and settings.training.dense_start > 0


def in_dense_start(settings: Settings, step: int, seconds: float = 0.0) -> bool:
    """Whether a sparse output still trains with the softmax loss, which reaches every word."""
    used = budget_used(settings.training, step, seconds)
    return has_dense_start(settings) and used < settings.training.dense_start
