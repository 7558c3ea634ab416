"""The peer on the GPU host: the same models in compiled PyTorch, on the same packed batches.

It has fused projections, fused attention, fused Adam and CUDA graphs. Its cuDNN LSTM reads on
across the sentences of a row, which is wrong for the model and no slower than being right.
"""

from collections.abc import Callable
from typing import Any

import entmax
import torch
from torch import Tensor, nn
from torch.nn import functional

from experiments.benchmarks.gpu.bundle import Bundle, shape_name
from experiments.benchmarks.peers import serve

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
torch.compiler.config.recompile_limit = 64  # Blocks and shapes each have a compiled form.
compiled = torch.compile(dynamic=False, disable=not ON_GPU)


class Attention(nn.Module):
    def __init__(self, shape: dict[str, Any], sparse: bool):
        super().__init__()
        width, self.heads = shape["width"], shape["heads"]
        self.sparse, self.scale = sparse, shape["sparse_attention_scale"]
        self.inputs, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor, mask: Tensor, memory: Tensor | None = None) -> Tensor:
        if memory is None:
            parts = self.inputs(x).chunk(3, -1)
        else:
            weight, bias, width = self.inputs.weight, self.inputs.bias, x.shape[-1]
            both = functional.linear(memory, weight[width:], bias[width:])
            parts = (functional.linear(x, weight[:width], bias[:width]), *both.chunk(2, -1))
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        if self.sparse:
            scores = (q @ k.mT).float() * (self.scale / q.shape[-1] ** 0.5)
            heads = entmax.sparsemax(scores.masked_fill(~mask, -1e4)).to(v.dtype) @ v
        else:
            heads = functional.scaled_dot_product_attention(q, k, v, mask)
        return self.output(heads.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, shape: dict[str, Any], attentions: int, sparse: bool):
        super().__init__()
        width, inner = shape["width"], shape["feed_forward_width"]
        self.attentions = nn.ModuleList(Attention(shape, sparse) for _ in range(attentions))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(attentions + 1))
        self.network = nn.Sequential(nn.Linear(width, inner), nn.ReLU(), nn.Linear(inner, width))
        self.drop = nn.Dropout(shape["dropout"])

    @compiled
    def forward(self, x: Tensor, *attended: tuple[Tensor, Tensor | None]) -> Tensor:
        for index, (mask, memory) in enumerate(attended):
            x = self.norms[index](x + self.drop(self.attentions[index](x, mask, memory)))
        return self.norms[-1](x + self.drop(self.network(x)))


class Model(nn.Module):
    def __init__(self, manifest: dict[str, Any], optimized: bool):
        super().__init__()
        shape, self.start, self.end = manifest["model"], manifest["start"], manifest["end"]
        width, depth = shape["width"], range(shape["encoder_layers"])
        self.source, self.target = (nn.Embedding(size, width) for size in manifest["vocabularies"])
        for table in (self.source, self.target):
            nn.init.normal_(table.weight, std=width**-0.5)
        lstm = nn.LSTM(width, width // 2, batch_first=True, bidirectional=True)
        self.lstm = lstm if optimized else None
        self.encoder = nn.ModuleList(Block(shape, 1, optimized) for _ in depth)
        self.decoder = nn.ModuleList(Block(shape, 2, optimized) for _ in depth)
        angles = torch.arange(512)[:, None] / 10000 ** (torch.arange(0, width, 2) / width)
        self.sinusoids = nn.Buffer(torch.stack([angles.sin(), angles.cos()], -1).flatten(1))
        self.scale, self.drop = width**0.5, nn.Dropout(shape["dropout"])

    @compiled
    def embed(self, source: Tensor, target: Tensor) -> tuple[Tensor, ...]:
        """Both sides' vectors, and the masks of the encoder, the decoder and cross attention."""
        sources, targets = ((ids == self.end).flip(1).cumsum(1).flip(1) for ids in (source, target))
        own, causal, cross = (
            queries[:, None, :, None] == keys[:, None, None]
            for queries, keys in ((sources, sources), (targets, targets), (targets, sources))
        )
        causal, cross = causal.tril(), cross | (target == 0)[:, None, :, None]
        x = self.source(source) * self.scale
        if self.lstm is None:
            x = x + self.sinusoids[own[:, 0].tril().sum(-1) - 1]
        positions = causal[:, 0].sum(-1) - 1
        inputs = torch.where(positions == 0, self.start, target.roll(1, 1))
        y = self.target(inputs) * self.scale + self.sinusoids[positions]
        return x, self.drop(y), own, causal, cross

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        x, y, own, causal, cross = self.embed(source, target)
        x = self.drop(x if self.lstm is None else self.lstm(x)[0].float())
        for block in self.encoder:
            x = block(x, (own, None))
        for block in self.decoder:
            y = block(y, (causal, None), (cross, x))
        return y


@compiled
def softmax_loss(hidden: Tensor, table: Tensor, gold: Tensor) -> Tensor:
    logits = (hidden @ table.T).float()
    return functional.cross_entropy(
        logits, gold, ignore_index=0, reduction="sum", label_smoothing=0.1
    )


def sparsemax_loss(hidden: Tensor, table: Tensor, gold: Tensor) -> Tensor:
    """Not compiled: the partial sort, which is the package's fast way, branches on its data."""
    return (entmax.sparsemax_loss((hidden @ table.T).float(), gold, k=128) * (gold > 0)).sum()


class Peer:
    def __init__(self, bundle: Bundle, system: str):
        self.manifest = bundle.manifest
        self.model = Model(bundle.manifest, system == "optimized").to(DEVICE)
        self.optimizer = torch.optim.Adam(self.model.parameters(), 0, (0.9, 0.98), 1e-9, fused=True)
        self.batches = [
            [torch.tensor(side, dtype=torch.long, device=DEVICE) for side in batch]
            for batch in bundle.batches
        ]
        examples = {shape_name(batch): batch for batch in self.batches}
        self.passes = {
            shape: self._replayed(*batch) if ON_GPU else self._passes
            for shape, batch in examples.items()
        }
        self.optimizer.zero_grad(set_to_none=False)

    def step(self, batches: list[int], phase: str, rate: float) -> None:
        chosen = [self.batches[index] for index in batches]
        tokens = torch.stack([(target > 0).sum() for _, target in chosen]).sum()
        self.loss = torch.zeros((), device=DEVICE)
        for source, target in chosen:
            hidden, backward = self.passes[shape_name((source, target))](source, target)
            rows, table = hidden.detach().flatten(0, 1).requires_grad_(), self.model.target.weight
            with self._precision():
                if phase == "sparse loss":
                    scaled = rows * self.manifest["model"]["sparse_output_scale"]
                    loss = sparsemax_loss(scaled, table, target.flatten()) / tokens
                else:
                    loss = softmax_loss(rows, table, target.flatten()) / tokens
            loss.backward()
            backward(rows.grad.view_as(hidden))
            self.loss += loss.detach()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=False)  # The graphs add to these very tensors.

    def measures(self) -> dict[str, float]:
        return {"loss": self.loss.item()}

    def _precision(self) -> torch.autocast:
        is_mixed = self.manifest["precision"] == "mixed_bfloat16"
        return torch.autocast(DEVICE, torch.bfloat16, is_mixed, cache_enabled=False)

    def _passes(self, source: Tensor, target: Tensor) -> tuple[Tensor, Callable[[Tensor], None]]:
        """The decoder's output, and the backward pass from its gradient."""
        with self._precision():
            hidden = self.model(source, target)
        return hidden, hidden.backward

    def _replayed(self, *example: Tensor) -> Callable[..., tuple[Tensor, Callable[[Tensor], None]]]:
        """`_passes` for one shape, as two CUDA graphs."""
        inputs, stream = [side.clone() for side in example], torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(3):
                self._passes(*inputs)[0].sum().backward()
        there, back = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(there, stream=stream):
            hidden, backward = self._passes(*inputs)
        upstream = torch.zeros_like(hidden)
        with torch.cuda.graph(back, there.pool(), stream):
            backward(upstream)
        output = hidden.detach()

        def replay_backward(gradient: Tensor) -> None:
            upstream.copy_(gradient)
            back.replay()

        def replay(*batch: Tensor) -> tuple[Tensor, Callable[[Tensor], None]]:
            for fixed, side in zip(inputs, batch, strict=True):
                fixed.copy_(side)
            there.replay()
            return output, replay_backward

        return replay


def train(folder: str, steps: int) -> dict[str, Any]:
    bundle = Bundle(folder)
    systems = {
        name: bundle.time_phases(Peer(bundle, name), name, steps)
        for name in bundle.manifest["systems"]
    }
    return {"hardware": f"torch {torch.__version__}", "systems": systems}


if __name__ == "__main__":
    serve(globals())
