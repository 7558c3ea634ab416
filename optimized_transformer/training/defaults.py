"""The settings that a user leaves open: a new run's follow its corpus, an old run keeps its own."""

from collections.abc import Collection, Mapping
from typing import Any

from optimized_transformer.config import Settings, updated
from optimized_transformer.data.mixture import Mixture
from optimized_transformer.data.prepared import PreparedData
from optimized_transformer.presets import SIZES, preset_settings
from optimized_transformer.training.planning import MAY_CHANGE_ON_RESUME

_PASSES = 40
_LONG_STEPS, _LONG_BATCH = 4000, 2048  # From here on, depth and larger batches pay.
_DROPOUT_FROM_PASSES = {0: 0.0, 5: 0.1, 20: 0.2, 80: 0.3}
_OF_THE_BUDGET = {f"training.{key}" for size in SIZES.values() for key in (*size, "patience")}


def size_for(pairs: int) -> str:
    return "tiny" if pairs < 100_000 else "small" if pairs < 3_000_000 else "base"


def fitted_settings(preset: str, data: Mixture, changes: Mapping[str, Any]) -> Settings:
    """The size that suits the corpus. A small one also decides the budget, depth and dropout."""
    size = size_for(data.pairs)
    plain = preset_settings(preset, size, changes)
    if size != "tiny":
        return plain
    tokens, training = sum(map(_tokens_without_lessons, data.corpora)), plain.training

    def steps_at(batch: int) -> int:
        if "training.steps" in changes:
            return training.steps
        return max(
            training.steps, round(_PASSES * tokens / batch / training.accumulate / 100) * 100
        )

    fitted: dict[str, Any] = {}
    batch = training.batch_tokens
    if steps_at(_LONG_BATCH) >= _LONG_STEPS:
        batch = batch if "training.batch_tokens" in changes else _LONG_BATCH
        fitted["training.learning_rate"] = training.learning_rate / 1.5
        if plain.model.architecture == "transformer":
            fitted |= {"model.encoder_layers": 4, "model.decoder_layers": 3}
    steps = steps_at(batch)
    passes = steps * training.accumulate * batch / tokens
    warmup = min(steps // 20, 200) if training.optimizer == "muon" else min(steps // 10, 1000)
    fitted |= {
        "training.steps": steps,
        "training.batch_tokens": batch,
        "training.warmup_steps": warmup,
        "training.validate_every": 500 if steps >= _LONG_STEPS else training.validate_every,
        "training.patience": 0,  # Linear decay gains most at its end.
        "model.dropout": max(r for least, r in _DROPOUT_FROM_PASSES.items() if passes >= least),
    }
    return preset_settings(preset, size, fitted | dict(changes))


def _tokens_without_lessons(data: PreparedData) -> float:
    """A lesson is nearly a copy of its pair, so it counts as one more pass over that."""
    manifest = data.manifest
    return data.target_tokens() * manifest.kept / (manifest.kept + sum(manifest.added.values()))


def resumed_settings(
    stored: Settings, fresh: Settings, given: Collection[str], is_sized: bool
) -> Settings:
    """The run's own settings, but for those that were `given` or that a restart may change.

    `fresh` is what a new run would get. Its budget counts only if the user named a size.
    """

    def is_fresh(key: str) -> bool:
        return key.startswith(MAY_CHANGE_ON_RESUME) and (is_sized or key not in _OF_THE_BUDGET)

    changes = {key: value for key, value in fresh.flat().items() if key in given or is_fresh(key)}
    return updated(stored, changes)
