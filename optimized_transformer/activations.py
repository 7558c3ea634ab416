"""The sparse normalisers as Keras activations: `Dense(10, activation=sparsemax)`."""

from optimized_transformer.ops import entmax, entmax15, sparsemax

__all__ = ["entmax", "entmax15", "sparsemax"]
