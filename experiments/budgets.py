"""The report's part on gains against the budget, which tells a faster start from a better end."""

from collections.abc import Sequence

from experiments.results import Results, mean_and_spread
from experiments.systems import BASELINE, SYSTEMS
from experiments.tables import Table


def budget_table(budgets: Sequence[Results]) -> Table:
    rows = []
    for system in budgets[-1].runs:
        for results in budgets:
            row = {
                "system": SYSTEMS[system].label,
                "steps": f"{results.record(system, 'training')['step']:,}",
                "seeds": str(len(results.runs[system])),
                "dev BLEU, greedy": f"{results.dev_bleu(system):.2f}",
                "test BLEU": mean_and_spread(results.by_seed(system)),
            }
            if system != BASELINE and BASELINE in results.runs:
                row["gain"] = str(results.gain(system, BASELINE))
            rows.append(row)
    note = "Each row is trained apart, with its decay and dense start fitted to its steps."
    return Table("budgets", "Gain against the budget", rows, note)
