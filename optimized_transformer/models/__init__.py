"""The translation models. All offer the interface of `TranslationModel`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from optimized_transformer.config import ModelSettings
from optimized_transformer.models.base import Memory, TranslationModel
from optimized_transformer.models.convs2s import ConvS2S
from optimized_transformer.models.rnn import RNNEncoderDecoder
from optimized_transformer.models.rnnsearch import RNNSearch
from optimized_transformer.models.transformer import Transformer
from optimized_transformer.symbols import Symbols

if TYPE_CHECKING:
    from optimized_transformer.runs import Run

__all__ = ["Memory", "Symbols", "TranslationModel", "build_model", "load_model"]

_ARCHITECTURES: dict[str, type[TranslationModel]] = {
    "transformer": Transformer,
    "rnnsearch": RNNSearch,
    "convs2s": ConvS2S,
    "rnn": RNNEncoderDecoder,
}


def build_model(
    settings: ModelSettings, source: Symbols, target: Symbols, dtype: str = "float32"
) -> TranslationModel:
    """A model with fresh weights. `dtype` is the name of a Keras dtype policy."""
    return _ARCHITECTURES[settings.architecture](settings, source, target, dtype=dtype)


def load_model(run: "Run", weights: Mapping[str, np.ndarray] | None = None) -> TranslationModel:
    """The run's model in float32, with `weights` or else the run's best."""
    weights, languages = weights or run.weights(), run.languages
    model = build_model(run.info.settings.model, languages.source.symbols, languages.target.symbols)
    model.assign_weights(weights)
    return model
