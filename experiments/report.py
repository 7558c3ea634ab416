"""The report of `make reproduce`: the paper's figure and tables, beside what was measured."""

from collections.abc import Sequence
from pathlib import Path

from experiments import figures
from experiments.budgets import budget_table
from experiments.results import Results, mean_and_spread
from experiments.sparsity import sparsity_parts
from experiments.systems import (
    BASELINE,
    GRID,
    PAPER_CLAIMS,
    PAPER_MEAN,
    PAPER_NEWSTEST2017,
    PAPER_PARAMETERS,
    PAPER_SECONDS,
    SYSTEMS,
)
from experiments.tables import Table, write_report
from experiments.tuning import Trials, tuning_table
from optimized_transformer.text.markup import escape_markdown


def write_reproduction(
    results: Results, shorter: Sequence[Results], trials: Trials, folder: Path, command: str
) -> None:
    figures.figure_1(results, folder / "figure1.png")
    figures.learning_curves(results, folder / "learning_curves.png")
    used = {system: results.record(system, "training")["settings"] for system in results.runs}
    tables = [_claims(results), _table_2(results), _table_3(results), _generations(results)]
    if shorter:
        tables.append(budget_table([*shorter, results]))
    parts: list[Table | str] = [
        describe(results, command),
        "The paper's columns are its own WMT17 figures. Unless the data above is WMT17, compare "
        "them with ours for the order of the systems only.",
        "![BLEU by system, in the paper and as measured](figure1.png)",
        quality_table(results, "figure1", "Figure 1: BLEU by system", list(results.runs)),
        *(table for table in tables if table.rows),
        *sparsity_parts(results, folder),
        tuning_table(trials, used),
        "## Learning curves",
        "![Dev BLEU by training tokens](learning_curves.png)",
    ]
    write_report(folder / "README.md", f"Results: {folder.name}", parts)


def describe(results: Results, command: str) -> str:
    manifest, languages = results.data.manifest, results.data.languages
    system = next(iter(results.runs))
    training = results.record(system, "training")
    signatures = results.scores(results.runs[system][0], results.sets[0])["signatures"]
    facts = {
        "Command": command,
        "Data": f"{manifest.corpus}, {languages.source_language} to {languages.target_language}, "
        f"{manifest.kept:,} training pairs",
        "Test sets": ", ".join(f"{name} ({manifest.sets[name]:,} lines)" for name in results.sets),
        "Budget of each run": "{step:,} steps, {target_tokens:,} target tokens".format(**training),
        "Search": f"beam {training['settings']['decoding.beam_size']}, best weights on dev",
        "Signatures": "; ".join(f"{name} {signatures[name]}" for name in ("bleu", "chrf")),
    }
    return "\n".join(f"- **{name}:** {escape_markdown(value)}" for name, value in facts.items())


def _paper(figures: dict[str, float], system: str) -> str:
    return f"{figures[system]:.2f}" if system in figures else ""


def _against(results: Results, system: str, baseline: str = BASELINE) -> dict[str, str]:
    if system == baseline or baseline not in results.runs:
        return {}
    return {"measured gain": str(results.gain(system, baseline))}


def quality_table(
    results: Results, name: str, title: str, systems: Sequence[str], baseline: str = BASELINE
) -> Table:
    sets = results.sets
    rows = [
        {
            "system": SYSTEMS[system].label,
            "paper newstest2017": _paper(PAPER_NEWSTEST2017, system),
            "paper mean": _paper(PAPER_MEAN, system),
            "seeds": str(len(results.runs[system])),
        }
        | {f"measured {one}": mean_and_spread(results.by_seed(system, sets=[one])) for one in sets}
        | ({"measured mean": mean_and_spread(results.by_seed(system))} if len(sets) > 1 else {})
        | {
            "lower-cased": mean_and_spread(results.by_seed(system, "bleu_lowercase")),
            "chrF": mean_and_spread(results.by_seed(system, "chrf")),
        }
        | _against(results, system, baseline)
        for system in systems
    ]
    note = (
        f"Measured means are over {', '.join(sets)}; ± is the standard deviation over seeds. "
        f"Gains are over {SYSTEMS[baseline].label}. Where both systems have several seeds, a gain "
        "has a 95% interval, which covers the luck of the runs and the choice of test sentences."
    )
    return Table(name, title, rows, note)


def _claims(results: Results) -> Table:
    rows = []
    for better, worse in PAPER_CLAIMS:
        if better in results.runs and worse in results.runs:
            gain = results.gain(better, worse)
            rows.append(
                {
                    "claim": f"{better} beats {worse}",
                    "paper": f"{PAPER_MEAN[better] - PAPER_MEAN[worse]:+.2f}",
                    "measured": str(gain),
                    "verdict": gain.verdict(),
                }
            )
    note = "A claim is held or reversed only where its 95% interval leaves out zero."
    return Table("claims", "The paper's claims", rows, note)


def _table_2(results: Results) -> Table:
    rows = [
        {
            "positions": positions,
            "normaliser": normalizer,
            "paper": _paper(PAPER_MEAN, system),
            "paper gain": f"{PAPER_MEAN[system] - PAPER_MEAN[BASELINE]:+.2f}"
            * (system != BASELINE),
            "measured": mean_and_spread(results.by_seed(system)),
        }
        | _against(results, system)
        for system, (positions, normalizer) in GRID.items()
        if system in results.runs
    ]
    return Table("table2", "Table 2: each change, alone and together", rows)


def _table_3(results: Results) -> Table:
    rows, speed = [], {}
    for system in results.runs:
        speed = results.record(system, "speed")
        rows.append(
            {
                "system": SYSTEMS[system].label,
                "paper parameters": f"{PAPER_PARAMETERS[system]:,.0f}"
                if system in PAPER_PARAMETERS
                else "",
                "paper decoding s": _paper(PAPER_SECONDS, system),
                "measured parameters": f"{results.record(system, 'training')['parameters']:,}",
                "measured training tokens/s": f"{speed['training_tokens_per_second']:,.0f}",
                "measured decoding s": f"{speed['decoding_seconds']:.2f}",
            }
        )
    note = (
        f"Hardware of each run: {speed['hardware']}. All after warming up, from the "
        "first seed's trained weights. Training counts real target tokens; decoding is the median "
        f"of three passes over {speed['decoded_set']}."
    )
    return Table("table3", "Table 3: size and speed", rows, note)


def _generations(results: Results) -> Table:
    names = {"rnn": "RNN", "rnnsearch": "RNN with attention", "transformer": "Transformer"}
    rows = []
    for system in (system for system in names if system in results.runs):
        speed, tokens = (
            results.record(system, "speed"),
            results.record(system, "training")["target_tokens"],
        )
        decoded = speed["decoded_sentences"] / speed["decoding_seconds"]
        rows.append(
            {
                "system": names[system],
                "BLEU": mean_and_spread(results.by_seed(system)),
                "training minutes": f"{tokens / speed['training_tokens_per_second'] / 60:.1f}",
                "decoded sentences/s": f"{decoded:.0f}",
            }
        )
    note = "Training time is the run's tokens at Table 3's speed: no compiling or validation."
    return Table("generations", "RNN, RNN with attention, Transformer", rows, note)
