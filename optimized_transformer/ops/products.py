"""The one place where rows meet a weight matrix, so that a caller can change how."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping

import keras
from keras import ops

from optimized_transformer.ops.tensors import Tensor

Products = Mapping[int, Callable[[Tensor], Tensor]]
"""By the `id` of a weight, a function that stands in for the product of rows with it."""

_stand_ins: contextvars.ContextVar[Products] = contextvars.ContextVar("products")


def product(rows: Tensor, weight: Tensor, transposed: bool = False) -> Tensor:
    """[rows, inputs] times a weight [inputs, units], or [units, inputs] if it is `transposed`."""
    if stand_in := _stand_ins.get({}).get(id(weight)):
        return stand_in(rows)
    matrix = ops.cast(weight, rows.dtype)
    return ops.einsum("nd,vd->nv", rows, matrix) if transposed else ops.matmul(rows, matrix)


def kernels_of(model: keras.Layer) -> list[keras.Variable]:
    """The matrices [inputs, units] of the dense layers."""
    return [weight for weight in model.weights if weight.name == "kernel" and weight.ndim == 2]


@contextlib.contextmanager
def using_products(products: Products) -> Iterator[None]:
    """Holds for all that is run or traced inside it. An outer scope has the last word."""
    token = _stand_ins.set({**products, **_stand_ins.get({})})
    try:
        yield
    finally:
        _stand_ins.reset(token)
