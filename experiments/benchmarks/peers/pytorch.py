"""The `entmax` package, as a reference for values and gradients."""

from typing import Any

import entmax
import torch

from experiments.benchmarks.peers import serve


def values(logits: list, upstream: list, labels: list, alpha: float) -> Any:
    z, gold = torch.tensor(logits, dtype=torch.float64, requires_grad=True), torch.tensor(labels)
    if alpha == 1.5:
        p, loss = entmax.entmax15(z), entmax.entmax15_loss(z, gold)
    else:
        p, loss = entmax.entmax_bisect(z, alpha), entmax.entmax_bisect_loss(z, gold, alpha)
    gradients = [
        torch.autograd.grad(total, z)[0]
        for total in ((p * torch.tensor(upstream)).sum(), loss.sum())
    ]
    return [tensor.tolist() for tensor in (p, gradients[0], loss, gradients[1])]


if __name__ == "__main__":
    serve(globals())
