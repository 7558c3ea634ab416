"""The model file that OpenNMT-tf's commands load. Its sizes are in `shape.json`, where they run."""

import json
from pathlib import Path

import opennmt


def model() -> opennmt.models.Transformer:
    shape = json.loads(Path("shape.json").read_bytes())
    return opennmt.models.Transformer(
        *(opennmt.inputters.WordEmbedder(shape["width"]) for _ in range(2)),
        num_layers=shape["encoder_layers"],
        num_units=shape["width"],
        num_heads=shape["heads"],
        ffn_inner_dim=shape["feed_forward_width"],
        dropout=shape["dropout"],
        attention_dropout=0,
        ffn_dropout=0,
        share_embeddings=opennmt.models.EmbeddingsSharingLevel.TARGET,
        pre_norm=shape["norm"] == "pre",
    )
