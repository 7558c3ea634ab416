"""Readers of parallel text. Each yields (source, target) pairs as they stand in the files."""

import dataclasses
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from optimized_transformer.errors import UserError
from optimized_transformer.text.lines import check_line, read_aligned, read_lines, trim

Pairs: TypeAlias = Iterable[tuple[str, ...]]
TATOEBA = Path(__file__).parent / "tatoeba"

_OPENING_ROWS = 20  # Of a TSV file, in which its header and its way of quoting are looked for.
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


@dataclasses.dataclass
class Corpus:
    """Parallel text. Each part is read once, so it may be a generator."""

    name: str
    source_language: str
    target_language: str
    train: Pairs
    dev: Pairs | None = None
    tests: dict[str, Pairs] = dataclasses.field(default_factory=dict)


def tatoeba(source_language: str = "zh", target_language: str = "en") -> Corpus:
    """The built-in corpus, in either direction."""
    if {source_language, target_language} != {"zh", "en"}:
        raise UserError("the built-in corpus is between zh and en")

    def split(name: str) -> Pairs:
        pairs = read_tsv(TATOEBA / f"{name}.tsv", "utf-8", "zh", "en")
        return pairs if source_language == "zh" else (pair[::-1] for pair in pairs)

    tests = {"test": split("test")}
    return Corpus("tatoeba", source_language, target_language, split("train"), split("dev"), tests)


def read_two_files(
    source: Path, target: Path, encoding: str = "utf-8", target_encoding: str | None = None
) -> Pairs:
    return read_aligned((source, encoding), (target, target_encoding or encoding))


def read_tsv(path: Path, encoding: str, source_language: str, target_language: str) -> Pairs:
    """The first two columns, or those that a header names by language or as source and target."""
    rows = ((number, line.split("\t")) for number, line in _filled_lines(path, encoding))
    opening, order = list(itertools.islice(rows, _OPENING_ROWS)), (0, 1)
    width = max(len(opening[0][1]), 2) if opening else 0
    for index, (_, cells) in enumerate(opening):
        names = [trim(cell).strip('"').lower() for cell in cells]
        if keys := _find_keys(names, source_language.lower(), target_language.lower()):
            order, width = (names.index(keys[0]), names.index(keys[1])), len(cells)
            opening = opening[index + 1 :]  # What stands above a header is a title.
            break
    filled = [cells[i] for _, cells in opening for i in order if i < len(cells) and cells[i]]
    all_quoted = len(filled) > 2 and all(map(_QUOTED.fullmatch, filled))
    for number, cells in itertools.chain(opening, rows):
        if len(cells) <= max(order) or (len(cells) > width and trim("".join(cells[width:]))):
            raise UserError(
                f"{path}, line {number}: expected {width} tab-separated columns, found {len(cells)}"
            )
        yield tuple(_unquote(cells[i], all_quoted) for i in order)


def _unquote(cell: str, all_quoted: bool) -> str:
    """Undoes a spreadsheet's quoting, which shows in every cell or in doubled inner marks."""
    if _QUOTED.fullmatch(cell) and (all_quoted or '""' in cell[1:-1]):
        return cell[1:-1].replace('""', '"')
    return cell


def read_json_lines(path: Path, encoding: str, source_language: str, target_language: str) -> Pairs:
    """Objects keyed by language or as source and target, at the top or under "translation"."""
    for number, line in _filled_lines(path, encoding):
        where = f"{path}, line {number}"
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{where}: not JSON ({getattr(error, 'msg', 'too deep')})") from None
        if isinstance(record, dict) and isinstance(record.get("translation"), dict):
            record = record["translation"]
        keys = isinstance(record, dict) and _find_keys(record, source_language, target_language)
        if not keys or not all(isinstance(record[key], str | None) for key in keys):
            raise UserError(
                f'{where}: expected strings under "{source_language}" and "{target_language}", '
                'or under "source" and "target"'
            )
        pair = tuple((record[key] or "").replace("\n", " ") for key in keys)
        for text in pair:
            check_line(text, where)
        yield pair


def _filled_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    return ((n, line) for n, line in enumerate(read_lines(path, encoding), 1) if trim(line))


def _find_keys(names: Iterable[str], source: str, target: str) -> tuple[str, str] | None:
    choices = ((source, target), ("source", "target"), ("src", "tgt"))
    return next((keys for keys in choices if len(set(keys) & set(names)) == 2), None)
