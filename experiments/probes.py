"""Looks into a trained run: how sparse it is, and what a wider beam does to it."""

import time
from pathlib import Path
from typing import Any

import numpy as np

import optimized_transformer as ot
from optimized_transformer.data.prepared import PreparedData

BEAMS = (1, 2, 5, 10, 20, 50, 100)
# Pruning and the length penalty both hide what the model's own probabilities prefer.
_BARE_SEARCH: dict[str, Any] = {
    "prune": 0,
    "length_penalty": 0,
    "text_rules": False,
    "batch_size": 8,
}
_ROWS = 50


def probe_run(folder: Path, data: PreparedData) -> dict[str, Any]:
    """On the first test set."""
    name = min(data.manifest.sets.keys() - {"dev"})
    sources, references = data.read_set(name)
    translator, beams = ot.Translator.load(folder, **_BARE_SEARCH), []
    for beam in BEAMS:
        translator.translate(sources[:1], beam_size=beam)  # Tracing is not timed.
        started = time.perf_counter()
        texts = translator.translate(sources, beam_size=beam)
        seconds = time.perf_counter() - started
        beams.append({"beam": beam, "seconds": seconds, "translations": texts})
    return {"set": name, "beams": beams} | _supports(translator, sources, references)


def _supports(translator: Any, sources: list[str], references: list[str]) -> dict[str, float]:
    """Means over the references' tokens, each read after the ones before it."""
    from optimized_transformer.metrics import gold_in_support, support_size
    from optimized_transformer.ops import entmax
    from optimized_transformer.translation.batching import pad

    model, languages, rows = translator.model, translator.languages, []
    for start in range(0, len(sources), _ROWS):
        source = pad(languages.source.encode(sources[start : start + _ROWS]), model.source.pad)
        target = pad(languages.target.encode(references[start : start + _ROWS]), model.target.pad)
        memory = model.encode(source)
        hidden, attention = model.decode_sequence(memory, model.decoder_inputs(target))
        p = entmax(model.project(hidden), alpha=model.alpha)
        shares = support_size(attention) / support_size(memory.mask.numpy())[:, None, None]
        measures = (support_size(p), gold_in_support(target, p), np.mean(shares, axis=1))
        rows.append(np.stack(measures, axis=-1)[target != model.target.pad])
    names = ("output_support", "gold_in_support", "attended_share")
    return dict(zip(names, np.concatenate(rows).mean(0, np.float64).tolist(), strict=True))
