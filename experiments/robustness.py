"""`make robustness`: how a Chinese to English model copes with text as people write it."""

import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import optimized_transformer as ot
from experiments import hardware, quickstart
from experiments.study import Study
from experiments.tables import Table, write_report
from optimized_transformer.cli import run_program
from optimized_transformer.cli.arguments import Parser
from optimized_transformer.evaluation import scoring
from optimized_transformer.text.chinese import in_script
from optimized_transformer.text.lines import read_lines

VARIED_LINES = Path(__file__).with_name("varied_lines.txt")
"""Model-written. ⟦text⟧ must be kept, ⟦text|value⟧ must become the value, and ⟪⟫ marks a term."""
_MARKED = re.compile(r"([⟦⟪])(.*?)(?:\|(.*?))?[⟧⟫]")
_TIMED_PASSES = 7


class Change(NamedTuple):
    apply: Callable[[str], str]
    added: str = "(?!)"
    """A pattern for the added marks, which are removed before scoring."""


def _between_characters(filler: str) -> Change:
    return Change(lambda line: re.sub(r"(?<=[一-鿿])(?=.)", filler, line))


CHANGES = {
    "none": Change(str),
    "a space after each character": _between_characters(" "),
    "U+200B after each character": _between_characters("\u200b"),
    "a list number": Change("12. {}".format, r"^12\. "),
    "a trailing emoji": Change("{}😀".format, "😀$"),
    "quotation marks": Change("“{}”".format, "^“|”$"),
    "paragraph tags": Change("<p>{}</p>".format, "^<p>|</p>$"),
    "no final full stop": Change(lambda line: line.rstrip("。.")),
    "all Traditional": Change(lambda line: in_script(line, "Hant")),
    "all Simplified": Change(lambda line: in_script(line, "Hans")),
}


def bleu_table(translator: ot.Translator, sources: list[str], references: list[str]) -> Table:
    def bleu(change: Change, **settings: Any) -> float:
        outputs = translator.translate([change.apply(line) for line in sources], **settings)
        outputs = [re.sub(change.added, "", line) for line in outputs]
        return float(scoring.score(outputs, [references], "en")["bleu"])

    scores = {name: bleu(change) for name, change in CHANGES.items()}
    rows = [
        {
            "change to every line": name,
            "BLEU": f"{scores[name]:.2f}",
            "against none": f"{scores[name] - scores['none']:+.2f}",
            "BLEU with text_rules=false": f"{bleu(change, text_rules=False):.2f}",
        }
        for name, change in CHANGES.items()
    ]
    return Table(
        "changes", "The test set, changed", rows, "Added marks are removed before scoring."
    )


class Varied(NamedTuple):
    lines: list[str]
    values: list[list[str]]
    glossary: dict[str, str]


def varied_lines() -> Varied:
    varied = Varied([], [], {})
    for line in read_lines(VARIED_LINES):
        marked = _MARKED.findall(line)
        varied.lines.append(_MARKED.sub(r"\2", line))
        varied.values.append([value or text for _, text, value in marked])
        varied.glossary.update({text: value for mark, text, value in marked if mark == "⟪"})
    return varied


def has_values(translation: str, values: list[str]) -> bool:
    """Each as often as it is listed, and not as part of a longer number."""
    patterns = {value: rf"(?<!\d)(?<!\d[.,:]){re.escape(value)}(?![.,:]?\d)" for value in values}
    return all(
        len(re.findall(patterns[v] if v[0].isdigit() else re.escape(v), translation))
        == values.count(v)
        for v in values
    )


def kept_table(translator: ot.Translator, varied: Varied) -> Table:
    rows = []
    settings: dict[str, dict[str, Any]] = {
        "default": {"glossary": varied.glossary},
        "text_rules=false": {"text_rules": False},
    }
    for name, options in settings.items():
        results = list(translator.stream(varied.lines, **options))
        kept = [
            has_values(r.text, values) for r, values in zip(results, varied.values, strict=True)
        ]
        silent = [not whole and not r.flags for whole, r in zip(kept, results, strict=True)]
        rows.append(
            {
                "settings": name,
                "lines": str(len(results)),
                "all kept": str(sum(kept)),
                "flagged": str(sum(bool(result.flags) for result in results)),
                "lost and not flagged": str(sum(silent)),
            }
        )
    note = (
        "The lines are model-written, in experiments/varied_lines.txt. A number that is spelled "
        "out counts as lost. Kept says nothing of whether the sentence around it is right."
    )
    return Table("kept", "Numbers, names, placeholders and glossary terms", rows, note)


def export_table(run: Path, glossary: dict[str, str], texts: dict[str, list[str]]) -> Table:
    import tensorflow as tf

    translator = ot.Translator.load(run, glossary=glossary)
    with tempfile.TemporaryDirectory() as folder:
        model = tf.saved_model.load(ot.export(run, folder, glossary=glossary, verbose=False))
    rows = []
    for name, lines in texts.items():
        served = model.signatures["serving_default"](text=tf.constant(lines))["translation"]
        pairs = zip(served.numpy(), translator.translate(lines), strict=True)
        equal = sum(theirs.decode() == ours for theirs, ours in pairs)
        rows.append({"text": name, "lines": f"{len(lines):,}", "equal": f"{equal:,}"})
    return Table("export", "The SavedModel against Python", rows)


def time_table(translator: ot.Translator, sources: list[str]) -> Table:
    seconds: dict[bool, list[float]] = {True: [], False: []}
    for _ in range(_TIMED_PASSES):
        for text_rules, times in seconds.items():
            started = time.process_time()
            translator.translate(sources, text_rules=text_rules)
            times.append(time.process_time() - started)
    with_rules, without = map(statistics.median, seconds.values())
    row = {
        "default, s": f"{with_rules:.2f}",
        "text_rules=false, s": f"{without:.2f}",
        "more": f"{with_rules / without - 1:.1%}",
    }
    note = f"CPU seconds: the median of {_TIMED_PASSES} passes in turn, on {hardware.describe()}."
    return Table("time", "Time for the unchanged test set", [row], note)


def robustness(argv: Sequence[str]) -> None:
    parser = Parser(prog="make robustness", description=__doc__)
    parser.path("--model", "RUN", "default: the quickstart's, which is trained if it is not there")
    parser.path("--also", "FILE", "more lines to compare the SavedModel on")
    parser.path("--out", "DIR", "for the report", default=Path("experiments/results/robustness"))
    arguments = parser.parse(argv)
    data = quickstart.prepare()
    run = arguments.model or quickstart.train(data).folder
    translator, varied = ot.Translator.load(run), varied_lines()
    sources, references = data.read_set("test")
    texts = {"varied lines": varied.lines, "Tatoeba's test set": sources}
    if arguments.also:
        texts[arguments.also.name] = list(read_lines(arguments.also))
    tables = [
        bleu_table(translator, sources, references),
        kept_table(translator, varied),
        export_table(run, varied.glossary, texts),
        time_table(translator, sources),
    ]
    arguments.out.mkdir(parents=True, exist_ok=True)
    made_by = f"Made by `{Study.command('robustness', argv)}`."
    write_report(arguments.out / "README.md", "Text as people write it", [made_by, *tables])
    print(*(table.markdown() for table in tables), sep="\n\n")


if __name__ == "__main__":
    sys.exit(run_program(lambda: robustness(sys.argv[1:])))
