"""One function a command. Each checks its input before it pays for importing TensorFlow."""

import itertools
import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from optimized_transformer import presets
from optimized_transformer.cli import streams
from optimized_transformer.config import DataSettings, DecodingSettings, read_changes, updated
from optimized_transformer.data import corpus as corpora
from optimized_transformer.data.prepared import PreparedData
from optimized_transformer.errors import UserError
from optimized_transformer.runs import Run
from optimized_transformer.text.lines import read_aligned


def prepare(arguments: Namespace) -> None:
    from optimized_transformer.data.prepare import prepare

    changes = read_changes(None, arguments.set)
    settings = updated(DataSettings(), {k.removeprefix("data."): v for k, v in changes.items()})
    reused = Run.open(arguments.vocabulary_from).languages if arguments.vocabulary_from else None
    if reused:
        arguments.source_lang = arguments.source_lang or reused.source_language
        arguments.target_lang = arguments.target_lang or reused.target_language
    if arguments.corpus:
        files = ("source", "target", "tsv", "jsonl", "dev_source", "dev_target", "test")
        if any(getattr(arguments, name) for name in files):
            raise UserError("give either --corpus or your own files, not both")
        source = arguments.source_lang or ("en" if arguments.target_lang == "zh" else "zh")
        corpus = corpora.tatoeba(
            source, arguments.target_lang or ("zh" if source == "en" else "en")
        )
    else:
        corpus = corpus_from_files(arguments)
    data = prepare(corpus, arguments.out, settings, reused)
    manifest, languages = data.manifest, data.languages
    print(f"Kept {manifest.kept:,} of {manifest.given:,} pairs in {data.folder}")
    for reason, count in manifest.dropped.items():
        print(f"  {reason}: {count:,}")
    print(f"Vocabularies: {languages.source.symbols.size:,} and {languages.target.symbols.size:,}")


def corpus_from_files(arguments: Namespace) -> corpora.Corpus:
    languages = (arguments.source_lang, arguments.target_lang)
    training_files = [*arguments.source, *arguments.tsv, *arguments.jsonl]
    if len(arguments.source) != len(arguments.target):
        raise UserError("give one --target for each --source")
    if not training_files:
        raise UserError("give training text: --source and --target, --tsv, --jsonl or --corpus")
    if not all(languages):
        raise UserError("give --source-lang and --target-lang")
    if bool(arguments.dev_source) != bool(arguments.dev_target):
        raise UserError("give both --dev-source and --dev-target, or neither")
    if len({name for name, *_ in arguments.test}) < len(arguments.test):
        raise UserError("two test sets have the same name")
    for path in (*training_files, *arguments.target):
        path.stat()  # So that a missing last file does not show only after the others are read.

    def two_files(source: Path | str, target: Path | str) -> corpora.Pairs:
        encodings = (arguments.encoding, arguments.target_encoding)
        return corpora.read_two_files(Path(source), Path(target), *encodings)

    train = itertools.chain(
        *map(two_files, arguments.source, arguments.target),
        *(corpora.read_tsv(path, arguments.encoding, *languages) for path in arguments.tsv),
        *(
            corpora.read_json_lines(path, arguments.encoding, *languages)
            for path in arguments.jsonl
        ),
    )
    dev = two_files(arguments.dev_source, arguments.dev_target) if arguments.dev_source else None
    tests = {name: two_files(*paths) for name, *paths in arguments.test}
    return corpora.Corpus(", ".join(p.name for p in training_files), *languages, train, dev, tests)


def train(arguments: Namespace) -> None:
    from optimized_transformer.training.planning import plan_run

    data = PreparedData.open(arguments.data)
    changes = read_changes(arguments.config, arguments.set)
    if arguments.steps is not None:
        changes["training.steps"] = arguments.steps
    parent = Run.open(arguments.init_from) if arguments.init_from else None
    size = arguments.size or presets.size_for(data.manifest.kept)
    if parent:
        settings = presets.fine_tuning_settings(parent.info.settings, changes)
        presets.require_model(settings, arguments.preset, arguments.size)
    else:
        settings = presets.preset_settings(arguments.preset or "optimized", size, changes)
    plan_run(data, arguments.out, settings, parent)

    from optimized_transformer.training.loop import train

    best = train(data, arguments.out, settings, parent).progress().best
    if best:
        print(f"Best dev BLEU {best.bleu:.2f}, at step {best.step}, in {arguments.out}")


def _decoding_settings(run: Run, arguments: Namespace) -> DecodingSettings:
    changes = {k.removeprefix("decoding."): v for k, v in read_changes(None, arguments.set).items()}
    flags = {name: getattr(arguments, name, None) for name in ("beam_size", "batch_size")}
    changes |= {name: value for name, value in flags.items() if value is not None}
    return updated(run.info.settings.decoding, changes)


def _load_translator(folder: Path, **settings: Any) -> Any:
    Run.open(folder)

    from optimized_transformer.translator import Translator

    return Translator.load(folder, **settings)


def translate(arguments: Namespace) -> None:
    settings = _decoding_settings(Run.open(arguments.model), arguments)
    settings.check_n_best(arguments.n_best)
    streams.refuse_overwrite(arguments.input, arguments.output)
    source = streams.Input(arguments.input, arguments.encoding)
    as_json = arguments.format == "jsonl"
    with streams.Output(arguments.output, source.total, as_json, arguments.n_best) as output:
        translator = None
        for lines in source.batches():
            translator = translator or _load_translator(arguments.model, **settings.model_dump())
            options = {"alignments": as_json, "split": not arguments.no_split}
            output.write(translator.stream(lines, arguments.n_best, **options))


def evaluate(arguments: Namespace) -> None:
    from optimized_transformer import scoring

    systems = [arguments.hypotheses, *filter(None, [arguments.baseline])]
    rows = list(read_aligned(*((p, arguments.encoding) for p in systems + arguments.references)))
    columns = [[row[i] for row in rows] for i in range(len(systems + arguments.references))]
    references, language = columns[len(systems) :], arguments.target_lang
    scores = scoring.score(columns[0], references, language, arguments.ter)
    if arguments.baseline:
        scores["paired"] = scoring.paired_bootstrap(columns[0], columns[1], references, language)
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
    for value in translator.score([pair[0] for pair in pairs], [pair[1] for pair in pairs]):
        print(f"{value:.4f}")


def attention(arguments: Namespace) -> None:
    from optimized_transformer.plots import attention_image

    image_format = arguments.out.suffix.lower().lstrip(".")
    if image_format not in ("png", "svg", "pdf"):
        raise UserError("--out must end in .png, .svg or .pdf")
    (result,) = _load_translator(arguments.model).attention([arguments.text])
    arguments.out.write_bytes(
        attention_image(result.source, result.target, result.weights, image_format)
    )
    print(arguments.out)


def export(arguments: Namespace) -> None:
    run = Run.open(arguments.model)
    settings = _decoding_settings(run, arguments)

    from optimized_transformer.export import export

    print(export(run, arguments.out, settings, int8=arguments.int8, ids_only=arguments.ids_only))


def import_marian(arguments: Namespace) -> None:
    from optimized_transformer.marian import import_marian

    options = (arguments.source_lang, arguments.target_lang, arguments.target_token)
    print(import_marian(arguments.name, arguments.out, *options).folder)
