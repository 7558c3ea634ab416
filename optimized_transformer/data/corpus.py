"""A corpus: training pairs with dev and test sets, built in or from the user's files."""

import dataclasses
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from optimized_transformer.data.readers.json_lines import read_json_lines
from optimized_transformer.data.readers.plain import read_two_files
from optimized_transformer.data.readers.reading import Pairs, Reading
from optimized_transformer.data.readers.tables import read_csv, read_tsv
from optimized_transformer.data.readers.tmx import read_tmx
from optimized_transformer.errors import UserError
from optimized_transformer.text.languages import base_language, checked_code

type File = os.PathLike[str] | str
type Files = File | Sequence[File]
TATOEBA = Path(__file__).parent / "tatoeba"


@dataclasses.dataclass
class Corpus:
    """Parallel text. Each part is read once, so it may be a generator."""

    name: str
    source_language: str
    target_language: str
    train: Pairs
    dev: Pairs | None = None
    tests: dict[str, Pairs] = dataclasses.field(default_factory=dict)
    reading: Reading | None = None
    """Where the readers of `train` report, as it is read."""


def tatoeba(source_language: str | None = None, target_language: str | None = None) -> Corpus:
    """The built-in corpus: Chinese to English, unless a language says otherwise."""
    source = checked_code(
        source_language or ("en" if base_language(target_language or "en") == "zh" else "zh")
    )
    target = checked_code(target_language or ("zh" if base_language(source) == "en" else "en"))
    if {base_language(source), base_language(target)} != {"zh", "en"}:
        raise UserError("the built-in corpus is between zh and en")
    columns = ("1", "2") if base_language(source) == "zh" else ("2", "1")
    reading, held_out = (Reading(source, target, columns=columns) for _ in range(2))
    train = read_tsv(TATOEBA / "train.tsv", reading)
    dev, test = (read_tsv(TATOEBA / f"{name}.tsv", held_out) for name in ("dev", "test"))
    return Corpus("tatoeba", source, target, train, dev, {"test": test}, reading)


def from_files(
    *,
    source_lang: str | None = None,
    target_lang: str | None = None,
    source: Files = (),
    target: Files = (),
    tsv: Files = (),
    csv: Files = (),
    tmx: Files = (),
    jsonl: Files = (),
    columns: Sequence[str | int] | None = None,
    dev_source: File | None = None,
    dev_target: File | None = None,
    test: Mapping[str, Sequence[File]] | None = None,
    encoding: str = "utf-8",
    target_encoding: str | None = None,
) -> Corpus:
    """The arguments are the options of `prepare`. Nothing is read until the pairs are."""
    sources, targets = _paths(source), _paths(target)
    formats = ((read_tsv, tsv), (read_csv, csv), (read_tmx, tmx), (read_json_lines, jsonl))
    paired = [(read, path) for read, files in formats for path in _paths(files)]
    training_files = [*sources, *(path for _, path in paired)]
    if len(sources) != len(targets):
        raise UserError("give one --target for each --source")
    if not training_files:
        raise UserError(
            "give training text: --source and --target, --tsv, --csv, --tmx, --jsonl or --corpus"
        )
    if not source_lang or not target_lang:
        raise UserError("give --source-lang and --target-lang")
    if bool(dev_source) != bool(dev_target):
        raise UserError("give both --dev-source and --dev-target, or neither")
    if columns and (isinstance(columns, str) or len(columns) != 2 or not paired):
        raise UserError("--columns takes two columns of a --tsv, --csv, --tmx or --jsonl file")
    for path in (*training_files, *targets):
        path.stat()  # So that a missing last file does not show only after the others are read.

    languages = checked_code(source_lang), checked_code(target_lang)
    reading = Reading(*languages, encoding, [str(column) for column in columns or ()])

    def two_files(source: File, target: File, reading: Reading) -> Pairs:
        return read_two_files(Path(source), Path(target), reading, target_encoding)

    train = itertools.chain(
        *(two_files(*files, reading) for files in zip(sources, targets, strict=True)),
        *(read(path, reading) for read, path in paired),
    )
    held_out = Reading(*languages, encoding)
    dev = two_files(dev_source, dev_target, held_out) if dev_source and dev_target else None
    tests = {name: two_files(files[0], files[1], held_out) for name, files in (test or {}).items()}
    name = ", ".join(path.name for path in training_files)
    return Corpus(name, *languages, train, dev, tests, reading)


def _paths(files: Files) -> list[Path]:
    return [Path(files)] if isinstance(files, str | os.PathLike) else [Path(file) for file in files]
