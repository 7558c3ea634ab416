"""One function a command: a thin shell over the Python interface."""

import itertools
import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from optimized_transformer import api
from optimized_transformer.cli import streams
from optimized_transformer.cli.arguments import file_options
from optimized_transformer.config import parse_assignments, without_prefix
from optimized_transformer.errors import UserError
from optimized_transformer.store.runs import Run, open_ensemble
from optimized_transformer.text.glossary import read_glossary
from optimized_transformer.text.languages import checked_code
from optimized_transformer.text.lines import read_aligned


def _options(arguments: Namespace, *names: str) -> dict[str, Any]:
    """The named options and `--set`, as keywords."""
    return {name: getattr(arguments, name) for name in names} | {
        "settings": parse_assignments(arguments.set)
    }


def prepare(arguments: Namespace) -> None:
    options = _options(arguments, "out", "corpus", "vocabulary_from", "config") | file_options(
        arguments
    )
    print(api.prepare(**options).summary())


def train(arguments: Namespace) -> None:
    options = _options(arguments, "weights", "preset", "size", "steps", "config", "init_from")
    if best := api.train(arguments.data, arguments.out, **options).progress().best:
        print(f"Best dev BLEU {best.bleu:.2f}, at step {best.step}, in {arguments.out}")
        if best.step == 0:
            print(
                "Fine-tuning did not beat the original on dev, so the weights are the original's."
            )


def _load_translator(folders: list[Path], **settings: Any) -> Any:
    open_ensemble(folders)

    from optimized_transformer.translation.translator import Translator

    return Translator.load(folders, **settings)


def translate(arguments: Namespace) -> None:
    changes = without_prefix(parse_assignments(arguments.set), "decoding.")
    flags = {name: getattr(arguments, name) for name in ("beam_size", "batch_size", "sample")}
    changes |= {name: value for name, value in flags.items() if value is not None}
    run = open_ensemble(arguments.model)[0]
    settings = run.info.settings.decoding.changed(changes)
    settings.check_n_best(arguments.n_best)
    streams.refuse_overwrite(arguments.input, arguments.output)
    glossary = _glossary(arguments, run)
    if arguments.glossary:
        streams.refuse_overwrite(arguments.glossary, arguments.output)
    source = streams.Input(arguments.input, arguments.encoding)
    as_json = arguments.format == "jsonl"
    with streams.Output(arguments.output, source.total, as_json, arguments.n_best) as output:
        batches = source.batches()
        if (first := next(batches, None)) is None:  # No model is loaded for no text.
            return
        translator = _load_translator(arguments.model, glossary=glossary, **changes)
        options = {"alignments": as_json, "split": not arguments.no_split}
        batches = itertools.chain([first], batches)
        for results in translator.stream_batches(batches, arguments.n_best, **options):
            output.write(results)
        output.report_flags()


def _glossary(arguments: Namespace, run: Run) -> dict[str, str]:
    codes = (run.languages.source_language, run.languages.target_language)
    return (
        read_glossary(arguments.glossary, codes, arguments.encoding) if arguments.glossary else {}
    )


def evaluate(arguments: Namespace) -> None:
    from optimized_transformer.evaluation import scoring

    tokenize = arguments.tokenize
    if not (tokenize or arguments.target_lang):
        raise UserError("give --target-lang or --tokenize")
    systems = [arguments.hypotheses, *filter(None, [arguments.baseline])]
    rows = list(read_aligned(*((p, arguments.encoding) for p in systems + arguments.references)))
    columns = [[row[i] for row in rows] for i in range(len(systems + arguments.references))]
    references = columns[len(systems) :]
    if tokenize:
        language = checked_code(arguments.target_lang or "und")
    else:
        language = scoring.require_language(arguments.target_lang, references[0])
    scores = scoring.score(columns[0], references, language, arguments.ter, tokenize)
    if arguments.baseline:
        scores["paired"] = scoring.paired_bootstrap(
            columns[0], columns[1], references, language, tokenize
        )
    if arguments.json:
        print(json.dumps(scores, indent=2))
        return
    labels = {"bleu": "BLEU", "bleu_lowercase": "BLEU, lower-cased", "chrf": "chrF", "ter": "TER"}
    for name, signature in scores["signatures"].items():
        print(f"{labels[name]} {scores[name]:.2f}  {signature}")
    if paired := scores.get("paired"):
        print("Baseline BLEU {baseline_bleu:.2f}, p = {p_value:.4f}  {signature}".format(**paired))


def score(arguments: Namespace) -> None:
    files = ((arguments.source, arguments.encoding), (arguments.target, arguments.encoding))
    pairs = list(read_aligned(*files))
    translator = _load_translator(arguments.model)
    sources, targets = ([pair[side] for pair in pairs] for side in (0, 1))
    for value in translator.score(sources, targets, loss=arguments.loss):
        print(f"{value:.4f}")


def attention(arguments: Namespace) -> None:
    from optimized_transformer.evaluation.plots import attention_image

    image_format = arguments.out.suffix.lower().lstrip(".")
    if image_format not in ("png", "svg", "pdf"):
        raise UserError("--out must end in .png, .svg or .pdf")
    (result,) = _load_translator(arguments.model).attention([arguments.text])
    with streams.open_output(arguments.out) as file:
        file.write(attention_image(result.source, result.target, result.weights, image_format))
    print(arguments.out)


def export(arguments: Namespace) -> None:
    if len(arguments.model) > 1:
        raise UserError("an export holds one model, so give --model once")
    run, options = Run.open(arguments.model[0]), _options(arguments, "format", "int8", "ids_only")
    print(api.export(run, arguments.out, glossary=_glossary(arguments, run), **options))


def import_marian(arguments: Namespace) -> None:
    from optimized_transformer.interchange.marian import import_marian

    options = (arguments.source_lang, arguments.target_lang, arguments.target_token)
    print(import_marian(arguments.name, arguments.out, *options).folder)


def import_t5(arguments: Namespace) -> None:
    from optimized_transformer.interchange.t5 import import_t5

    options = (arguments.source_lang, arguments.target_lang, arguments.prefix)
    print(import_t5(arguments.name, arguments.out, *options).folder)
