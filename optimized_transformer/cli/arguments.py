"""The commands and their options. This imports nothing heavy, so that `--help` is quick."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from absl import flags
from absl.flags import argparse_flags
from absl.logging import converter

from optimized_transformer import __version__
from optimized_transformer.cli.process import configure_logging
from optimized_transformer.errors import UserError


def verbosity(level: str) -> int:
    names = converter.ABSL_NAMES
    return names[level.upper()] if level.upper() in names else int(level)


class Parser(argparse_flags.ArgumentParser):
    """argparse, with absl's `--flagfile` and `--verbosity`."""

    def __init__(self, **options: Any):
        # Not absl's global flags, which are whatever the libraries imported so far have defined.
        super().__init__(inherited_absl_flags=flags.FlagValues(), **options)
        self.add_argument(
            "--flagfile", metavar="FILE", help="more options, one --name=value a line"
        )
        self.add_argument(
            "--verbosity",
            type=verbosity,
            default=argparse.SUPPRESS,
            metavar="LEVEL",
            help="error, warning, info (default) or debug; or absl's number, -2 to 1",
        )

    def parse(self, argv: Sequence[str] | None) -> argparse.Namespace:
        """Parses the options, and sets logging up as they ask."""
        try:
            arguments = self.parse_args(argv)
        except (flags.Error, UnicodeError) as error:
            self.error(f"--flagfile: {error}")
        configure_logging(getattr(arguments, "verbosity", 0))
        return arguments

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see {self.prog} --help)\n")

    def path(self, flag: str, metavar: str, help: str, **options: Any) -> None:
        self.add_argument(flag, type=Path, metavar=metavar, help=help, **options)

    def settings(self, example: str) -> None:
        self.add_argument(
            "--set",
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help=f"change a setting, such as {example}; may be repeated",
        )

    def encoding(self) -> None:
        self.add_argument("--encoding", default="utf-8", metavar="NAME", help="of the input files")

    def tokenizer(self) -> None:
        self.add_argument(
            "--tokenize",
            choices=["none", "13a", "intl", "zh", "char"],
            help="BLEU's tokeniser, if not the language's; none for text that is tokenised",
        )

    def glossary(self) -> None:
        self.path("--glossary", "FILE", "terms and their translations, tab-separated")

    def model(self, help: str = "a run folder; may be repeated, for an ensemble") -> None:
        self.path("--model", "RUN", help, required=True, action="append")
        self.modules()

    def modules(self) -> None:
        self.add_argument(
            "--import",
            dest="modules",
            action="append",
            default=[],
            metavar="MODULE",
            help="a module or .py file that registers your own classes; may be repeated",
        )

    def corpus_files(self) -> None:
        many = {"action": "extend", "nargs": "+", "default": []}
        self.path("--source", "FILE", "training sentences, one a line; plain or compressed", **many)
        self.path("--target", "FILE", "their translations, a file for each --source", **many)
        self.path("--tsv", "FILE", "training pairs, tab-separated", **many)
        self.path("--csv", "FILE", "training pairs, with commas or semicolons", **many)
        self.path("--tmx", "FILE", "a translation memory", **many)
        self.path("--jsonl", "FILE", "training pairs, as JSON Lines", **many)
        self.add_argument(
            "--columns", nargs=2, metavar=("SOURCE", "TARGET"), help="by name, or by number from 1"
        )
        self.add_argument("--source-lang", metavar="CODE", help="such as zh")
        self.add_argument("--target-lang", metavar="CODE", help="such as en")
        self.path("--dev-source", "FILE", "without it, a dev set is split off")
        self.path("--dev-target", "FILE", "the references of --dev-source")
        self.add_argument(
            "--test",
            nargs=3,
            action="append",
            default=[],
            metavar=("NAME", "SOURCE", "TARGET"),
            help="a test set; may be repeated",
        )
        self.encoding()
        self.add_argument("--target-encoding", metavar="NAME", help="if the target files differ")


def file_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options of `Parser.corpus_files`, as the keywords of `prepare`."""
    tests = {name: paths for name, *paths in arguments.test}
    if len(tests) < len(arguments.test):
        raise UserError("two test sets have the same name")
    names = [
        "source",
        "target",
        "tsv",
        "csv",
        "tmx",
        "jsonl",
        "columns",
        "dev_source",
        "dev_target",
    ]
    names += ["source_lang", "target_lang", "encoding", "target_encoding"]
    return {name: getattr(arguments, name) for name in names} | {"test": tests}


def build_parser() -> Parser:
    parser = Parser(prog="optimized-transformer", description="Neural machine translation.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> Parser:
        return commands.add_parser(name, help=summary, description=summary)

    prepare = command("prepare", "Clean parallel text, learn BPE and write TFRecords.")
    prepare.add_argument("--corpus", choices=["tatoeba"], help="the built-in corpus")
    prepare.corpus_files()
    prepare.path("--vocabulary-from", "DIR", "reuse the vocabulary of a run or of other data")
    prepare.path("--config", "FILE", "settings, as the [data] table of a TOML file")
    prepare.settings("target_vocabulary=8000")
    prepare.path("--out", "DATA", "the folder to create", required=True)

    train = command("train", "Train a model, or go on with an unfinished run.")
    train.path(
        "--data", "DATA", "a folder from prepare; may be repeated", required=True, action="append"
    )
    train.add_argument(
        "--weights",
        type=float,
        nargs="+",
        metavar="N",
        help="one for each --data; default: by size",
    )
    train.path("--out", "RUN", "the run folder", required=True)
    train.add_argument(
        "--preset",
        help="optimized (default), transformer, bilstm, sparsemax, rnnsearch, convs2s, rnn or best",
    )
    train.add_argument("--size", help="tiny, small, base or big; by default fitted to the corpus")
    train.add_argument("--steps", type=int, metavar="N", help="the number of updates")
    train.path("--config", "FILE", "settings, as TOML")
    train.settings("model.dropout=0.2")
    train.path("--init-from", "RUN", "fine-tune this run's model")
    train.modules()

    translate = command("translate", "Translate lines of text.")
    translate.model()
    translate.path("--input", "FILE", "default: standard input")
    translate.path("--output", "FILE", "default: standard output")
    translate.add_argument("--beam-size", type=int, metavar="N", help="default: 5")
    translate.add_argument(
        "--batch-size", type=int, metavar="N", help="sentences of 64 tokens; default: 32"
    )
    translate.add_argument("--n-best", type=int, default=1, metavar="N", help="results a line")
    translate.add_argument(
        "--sample",
        action="store_true",
        default=None,
        help="draw each token at random; --set takes seed, temperature, top_k and top_p",
    )
    translate.add_argument("--format", choices=["text", "jsonl"], default="text")
    translate.add_argument("--no-split", action="store_true", help="each line is one sentence")
    translate.glossary()
    translate.settings("no_repeat_ngram=3")
    translate.encoding()

    evaluate = command("evaluate", "Score translations with sacreBLEU.")
    evaluate.path("--hypotheses", "FILE", "the translations", required=True)
    evaluate.path("--references", "FILE", "one or more", required=True, action="extend", nargs="+")
    evaluate.add_argument("--target-lang", metavar="CODE", help="picks the tokeniser")
    evaluate.tokenizer()
    evaluate.path("--baseline", "FILE", "a second system, for a paired bootstrap test")
    evaluate.add_argument("--ter", action="store_true", help="also compute TER, which is slow")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    evaluate.encoding()

    score = command("score", "Print the model's log-probability of each given pair.")
    score.model()
    score.path("--source", "FILE", "sentences, one a line", required=True)
    score.path("--target", "FILE", "their translations", required=True)
    score.add_argument(
        "--loss", action="store_true", help="print the loss per token instead, which is finite"
    )
    score.encoding()

    attention = command("attention", "Plot the attention over one sentence.")
    attention.model()
    attention.add_argument("--text", required=True, help="the sentence")
    attention.path("--out", "FILE", "a .png, .svg or .pdf file", required=True)

    export = command("export", "Write a SavedModel, text in and text out, or a CTranslate2 model.")
    export.model("a run folder")
    export.path("--out", "DIR", "a SavedModel is its next version, from DIR/1", required=True)
    export.add_argument("--format", choices=["savedmodel", "ctranslate2"], default="savedmodel")
    export.add_argument("--int8", action="store_true", help="store the weights in 8 bits")
    export.add_argument("--ids-only", action="store_true", help="needs no tensorflow-text")
    export.glossary()
    export.encoding()
    export.settings("beam_size=1")

    marian = command("import-marian", "Turn a Hugging Face Marian model into a run.")
    marian.add_argument("name", metavar="NAME_OR_FOLDER", help="such as Helsinki-NLP/opus-mt-zh-en")
    marian.path("--out", "RUN", "the run folder to create", required=True)
    marian.add_argument("--source-lang", metavar="CODE", help="default: the model's own")
    marian.add_argument("--target-lang", metavar="CODE", help="default: the model's own")
    marian.add_argument("--target-token", metavar="NAME", help="for a multi-target model: cmn_Hans")

    t5 = command("import-t5", "Turn a Hugging Face T5 model into a run.")
    t5.add_argument("name", metavar="NAME_OR_FOLDER", help="such as google-t5/t5-small")
    t5.path("--out", "RUN", "the run folder to create", required=True)
    t5.add_argument("--source-lang", metavar="CODE", help="such as en", required=True)
    t5.add_argument("--target-lang", metavar="CODE", help="such as de", required=True)
    t5.add_argument("--prefix", metavar="TEXT", help="default: the model's own for the languages")
    return parser
