"""Decoding against CTranslate2: the same trained weights, real text in and text out.

Both sides run in one process and take turns, so that a change in the machine's load hits both.
"""

import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import optimized_transformer as ot
from experiments.benchmarks.peers import serve
from experiments.benchmarks.peers.ctranslate import TextTranslator
from optimized_transformer.cli.process import configure_process, give_each_batch_a_core
from optimized_transformer.cores import core_count
from optimized_transformer.evaluation import scoring

Translate = Callable[[list[str]], list[str]]
_TURN_LINES, _SINGLE_LINES, _TRIAL_LINES = 1001, 40, 192


class Case(NamedTuple):
    precision: str
    beam: int
    singly: bool = False


_CASES = [Case(p, *how) for how in ((5,), (1,), (5, True)) for p in ("float32", "int8")]
_GOALS = {Case("float32", 5): 1.3, Case("int8", 5): 1.0}


def _one_at_a_time(translate: Translate) -> Translate:
    return lambda lines: [translate([line])[0] for line in lines]


def _timed(translate: Translate, lines: list[str]) -> tuple[float, list[str]]:
    started = time.perf_counter()
    texts = translate(lines)
    return time.perf_counter() - started, texts


def _ours(run: str, case: Case) -> Translate:
    """Each line as it stands, which is what the peer translates."""
    settings: dict[str, Any] = {"beam_size": case.beam, "precision": case.precision}
    translate = ot.Translator.load(run, text_rules=False, **settings).translate
    return _one_at_a_time(translate) if case.singly else translate


def _best_peer(folder: Path, case: Case, trial: list[str], passes: int) -> Translate:
    """CTranslate2 with the threads and batch size that are fastest on the trial lines."""
    cores = core_count()

    def peer(workers: int, batch: int) -> Translate:
        threads = {"inter_threads": workers, "intra_threads": cores // workers}
        model = TextTranslator(folder, compute_type=case.precision, **threads)
        translate = functools.partial(model.translate, beam_size=case.beam, max_batch_size=batch)
        return _one_at_a_time(translate) if case.singly else translate

    def seconds(translate: Translate) -> float:
        return min(_timed(translate, trial)[0] for _ in range(passes))

    whole = [(1, 32), (cores, 16), (cores, 32), (cores, 96)]
    choices = [(1, 1), (cores, 1)] if case.singly else whole
    return min((peer(*choice) for choice in choices), key=seconds)


def _take_turns(sides: list[Translate], turns: list[list[str]]) -> list[tuple[float, list[str]]]:
    """Each side's seconds and translations, over all turns."""
    timings = [[_timed(side, lines) for side in sides] for lines in turns]
    return [
        (sum(seconds for seconds, _ in own), [text for _, texts in own for text in texts])
        for own in zip(*timings, strict=True)
    ]


def compare(
    title: str,
    run: str,
    out: str,
    pairs: list[list[str]],
    language: str,
    passes: int,
    single_line_goal: float | None = None,
) -> list[dict[str, Any]]:
    """A row for each case. `pairs` are sources and references. `out` gets the peer's model."""
    exported, rows = ot.export(run, out, format="ctranslate2"), []
    goals = _GOALS | {Case("int8", 5, singly=True): single_line_goal}
    for case in _CASES:
        sources, references = map(
            list, zip(*pairs[: _SINGLE_LINES if case.singly else None], strict=True)
        )
        trial = sources[:5] if case.singly else sources[: _TRIAL_LINES * passes]
        sides = [_ours(run, case), _best_peer(exported, case, trial, passes)]
        first_use, warm = (_timed(sides[0], trial)[0] for _ in range(2))
        size = 5 if case.singly else _TURN_LINES
        turns = [sources[start : start + size] for start in range(0, len(sources), size)]
        ours, theirs = (
            {
                "per_second": len(sources) / statistics.median(seconds for seconds, _ in own),
                "bleu": scoring.score(own[0][1], [references], language)["bleu"],
            }
            for own in zip(*(_take_turns(sides, turns) for _ in range(passes)), strict=True)
        )
        how = f"beam {case.beam}, {len(sources):,} lines" + ", one at a time" * case.singly
        rows.append(
            {
                "work": f"decoding {title}, {case.precision}, {how}",
                "unit": "lines",
                "ours": ours | {"warm_up": max(0.0, first_use - warm)},
                "peer": f"CTranslate2 {case.precision}",
                "theirs": theirs,
                "goal": goals.get(case),
            }
        )
    return rows


if __name__ == "__main__":
    give_each_batch_a_core()  # As the command line does.
    configure_process()
    serve(globals())
