"""`make quickstart`: trains the paper's model on Tatoeba, scores it, and exports it."""

import sys
from pathlib import Path

from optimized_transformer import scoring
from optimized_transformer.cli import run_program
from optimized_transformer.data.corpus import tatoeba
from optimized_transformer.data.prepare import prepare
from optimized_transformer.presets import preset_settings

RUN = Path("runs/quickstart")


def quickstart() -> None:
    from optimized_transformer import Translator
    from optimized_transformer.export import export
    from optimized_transformer.training.loop import train

    data = prepare(tatoeba(), "tf_records/tatoeba")
    run = train(data, RUN, preset_settings("optimized", "tiny"))
    sources, references = data.read_set("test")
    translations = Translator.load(RUN).translate(sources, split=False)
    for source, translation in zip(sources[:5], translations, strict=False):
        print(f"{source}\n    {translation}")
    scores = scoring.score(translations, [references], "en")
    print(f"Test BLEU {scores['bleu']:.2f}  {scores['signatures']['bleu']}")
    print(f"Exported to {export(run, RUN / 'export')}")


if __name__ == "__main__":
    sys.exit(run_program(quickstart))
