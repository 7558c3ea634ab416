"""Named systems and sizes, each a set of changes to the default settings."""

from collections.abc import Mapping
from typing import Any

from optimized_transformer.config import Settings, flatten, updated
from optimized_transformer.errors import UserError

Changes = dict[str, dict[str, Any]]

_BILSTM = {"source_positions": "bilstm"}
_SPARSEMAX = dict.fromkeys(
    ("encoder_attention", "decoder_attention", "cross_attention", "output"), "sparsemax"
)

PRESETS: dict[str, Changes] = {
    "optimized": {"model": _BILSTM | _SPARSEMAX},
    "transformer": {},
    "bilstm": {"model": _BILSTM},
    "sparsemax": {"model": _SPARSEMAX},
    "rnnsearch": {"model": {"architecture": "rnnsearch"}},
    "convs2s": {"model": {"architecture": "convs2s"}},
    "rnn": {"model": {"architecture": "rnn"}},
    "best": {
        "model": {"source_positions": "bilstm_residual", "norm": "pre"},
        "training": {"optimizer": "muon", "weight_decay": 0.1},
    },
}

_OF_A_PRESET = {f"model.{key}" for one in PRESETS.values() for key in one.get("model", ())}
_DEPTH = {"model.encoder_layers", "model.decoder_layers"}

# The training budget of a size is the same for every architecture.
SIZES: dict[str, dict[str, Any]] = {
    "tiny": {
        "steps": 2400,
        "batch_tokens": 1024,
        "buckets": 4,
        "warmup_steps": 200,
        "decay": "linear",
        "validate_every": 400,
        "checkpoint_every": 200,
        "average_checkpoints": 0,
    },
    "small": {"steps": 20_000, "warmup_steps": 1000, "decay": "linear", "validate_every": 1000},
    "base": {"steps": 100_000, "accumulate": 6},
    "big": {"steps": 300_000, "accumulate": 6},
}


def _shape(width: int, layers: int, rate: float, **model: Any) -> Changes:
    model = {"embedding_width": width, "encoder_layers": layers, "decoder_layers": layers} | model
    return {"model": {"width": width} | model, "training": {"learning_rate": rate}}


def _nesterov(changes: Changes) -> Changes:
    """ConvS2S's published optimiser, to which its rate of 0.25 belongs."""
    return changes | {"training": changes["training"] | {"optimizer": "nesterov", "clip_norm": 0.1}}


_SHAPES: dict[str, dict[str, Changes]] = {
    "transformer": {
        "tiny": _shape(128, 2, 3e-3, heads=4, feed_forward_width=256, dropout=0.0),
        "small": _shape(256, 3, 1e-3, heads=4, feed_forward_width=1024),
        "base": _shape(512, 6, 3.49e-4),
        "big": _shape(1024, 6, 2.47e-4, heads=16, feed_forward_width=4096, dropout=0.3),
    },
    "rnnsearch": {
        "tiny": _shape(128, 1, 5e-3),
        "small": _shape(512, 1, 1e-3, embedding_width=256, dropout=0.2),
        "base": _shape(1000, 1, 5e-4, embedding_width=620),
        "big": _shape(2000, 1, 3e-4, embedding_width=1000, dropout=0.2),
    },
    "convs2s": {
        "tiny": _shape(128, 2, 5e-3),
        "small": _nesterov(_shape(256, 4, 0.25, dropout=0.2)),
        "base": _nesterov(_shape(512, 12, 0.25)),
        "big": _nesterov(_shape(1024, 15, 0.25, embedding_width=768, dropout=0.2)),
    },
    "rnn": {
        "tiny": _shape(128, 2, 5e-3, dropout=0.0),
        "small": _shape(512, 2, 1e-3, embedding_width=256, dropout=0.2),
        "base": _shape(1000, 4, 5e-4, embedding_width=620),
        "big": _shape(2000, 4, 3e-4, embedding_width=1000, dropout=0.2),
    },
}
# Pre-norm and Muon stand a higher rate, and learn fast enough to need dropout at any size.
_BEST_RATES = {"tiny": 1.2e-2, "small": 2e-3, "base": 6.98e-4, "big": 4.94e-4}
_SHAPES["best"] = {
    size: {
        "model": shape["model"] | {"dropout": max(shape["model"].get("dropout", 0), 0.1)},
        "training": {"learning_rate": _BEST_RATES[size]},
    }
    for size, shape in _SHAPES["transformer"].items()
}
_OF_A_SIZE = {f"model.{key}" for key in _SHAPES["transformer"]["tiny"]["model"] if key != "dropout"}


def preset_settings(preset: str, size: str, changes: Mapping[str, Any] | None = None) -> Settings:
    """The settings of a preset at a size, with `changes` by dotted name."""
    for kind, name, known in (("preset", preset, PRESETS), ("size", size, SIZES)):
        if name not in known:
            raise UserError(f"unknown {kind} {name!r}; choose from {', '.join(known)}")
    system = flatten(PRESETS[preset])
    shape = flatten(_SHAPES.get(preset, _SHAPES["transformer"])[size])
    budget = flatten({"training": SIZES[size]})
    return updated(Settings(), budget | shape | system | dict(changes or {}))


def fine_tuning_settings(
    parent: Settings, changes: Mapping[str, Any], already_tuned: bool
) -> Settings:
    """The parent's model and optimiser, on a short, gentle schedule with no dense start."""
    gentle = {
        "steps": 2000,
        "accumulate": 1,
        "pack": True,
        "learning_rate": parent.training.learning_rate / (1 if already_tuned else 5),
        "warmup_steps": 100,
        "decay": "linear",
        "dense_start": 0.0,
        "validate_every": 250,
        "checkpoint_every": 250,
        "max_minutes": 0,
    }
    return updated(parent, flatten({"training": gentle}) | dict(changes))


def named_keys(preset: str | None, size: str | None) -> set[str]:
    """What these names, where given, say of a model. All else that they set is only a default."""
    return (_OF_A_PRESET if preset else set()) | (_OF_A_SIZE if size else set())


def require_model(settings: Settings, preset: str | None, size: str | None) -> None:
    """Refuses a preset or size that does not describe the model in `settings`.

    Depth is left out, since a run without a size takes that from its corpus.
    """
    architecture = settings.model.architecture
    system = preset or (architecture if architecture in PRESETS else "transformer")
    named, actual = preset_settings(system, size or "tiny").flat(), settings.flat()
    if any(named[key] != actual[key] for key in named_keys(preset, size) - _DEPTH):
        raise UserError("--init-from brings its own model, which --preset and --size do not match")
