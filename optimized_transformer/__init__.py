"""Neural machine translation on Keras 3, with BiLSTM position coding and sparsemax."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optimized_transformer.translator import Translator

__version__ = "0.1.0"
__all__ = ["Translator"]


def __getattr__(name: str) -> Any:
    # Lazy, so that `--help` is quick and the layers import without TensorFlow.
    if name == "Translator":
        from optimized_transformer.translator import Translator

        return Translator
    if name in ("activations", "layers", "losses", "metrics", "ops"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
