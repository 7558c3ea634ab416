"""CTranslate2, from text to text, on what `export --format ctranslate2` wrote."""

import json
from pathlib import Path
from typing import Any

import ctranslate2
import sentencepiece


class TextTranslator:
    def __init__(self, folder: Path, **options: Any):
        self.engine = ctranslate2.Translator(str(folder), **options)
        self.tokens = json.loads((folder / "tokens.json").read_bytes())
        self.source, self.target = (
            sentencepiece.SentencePieceProcessor(model_file=str(folder / f"{side}.model"))
            for side in ("source", "target")
        )

    def translate(self, lines: list[str], **options: Any) -> list[str]:
        rows = [
            self.tokens["source_prefix"] + row for row in self.source.encode(lines, return_type=str)
        ]
        never = self.tokens["suppress_sequences"]
        # Our own limit, for the longest row and its end symbol.
        options.setdefault("max_decoding_length", 2 * max(map(len, rows)) + 12)
        results = self.engine.translate_batch(rows, suppress_sequences=never, **options)
        return [self.target.decode(result.hypotheses[0]) for result in results]
