"""Scores from sacreBLEU: cased and detokenised, with signatures."""

import logging
from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.significance import PairedTest

from optimized_transformer.errors import UserError
from optimized_transformer.text.languages import (
    checked_code,
    has_words,
    is_chinese,
    is_in_script,
    uses_spaces,
)

_UNSPACED_EXAMPLES = ("ja", "th", "lo", "km", "my", "bo")  # Japanese covers Chinese.


def bleu_metric(language: str, tokenize: str | None = None, lowercase: bool = False) -> BLEU:
    """`tokenize` names one of sacreBLEU's tokenisers, in place of the language's own."""
    unspaced = "zh" if is_chinese(language) else "char"
    own = "13a" if uses_spaces(language) else unspaced
    return BLEU(lowercase, force=True, tokenize=tokenize or own)


def require_language(label: str, references: Sequence[str]) -> str:
    """The code for `label`, unless its tokeniser would give `references` a meaningless score."""
    code = checked_code(label)
    sample = [line for line in references[:: len(references) // 500 + 1] if has_words(line)]
    unspaced = sum(any(is_in_script(line, one) for one in _UNSPACED_EXAMPLES) for line in sample)
    if sample and (2 * unspaced > len(sample)) == uses_spaces(code):
        raise UserError(f"the references are not written as {code} is: check --target-lang")
    return code


def _metrics(language: str, ter: bool, tokenize: str | None) -> dict[str, Any]:
    metrics = {
        "bleu": bleu_metric(language, tokenize),
        "bleu_lowercase": bleu_metric(language, tokenize, lowercase=True),
        "chrf": CHRF(),
    }
    if ter:
        unspaced = tokenize in ("zh", "char") if tokenize else not uses_spaces(language)
        metrics["ter"] = TER(normalized=unspaced, asian_support=unspaced)
    return metrics


def score(
    hypotheses: Sequence[str],
    references: Sequence[Sequence[str]],
    language: str,
    ter: bool = False,
    tokenize: str | None = None,
) -> dict[str, Any]:
    """Each metric by name, "length_ratio" and "signatures". `references` holds whole sets."""
    if not hypotheses:
        raise UserError("there are no lines to score")
    for reference in references:
        if len(reference) != len(hypotheses):
            raise UserError(f"{len(hypotheses)} hypotheses, but {len(reference)} references")
    metrics = _metrics(language, ter, tokenize)
    results = {name: m.corpus_score(hypotheses, references) for name, m in metrics.items()}
    return {name: result.score for name, result in results.items()} | {
        "length_ratio": results["bleu"].ratio,
        "signatures": {name: str(metric.get_signature()) for name, metric in metrics.items()},
    }


def paired_bootstrap(
    hypotheses: Sequence[str],
    baseline: Sequence[str],
    references: Sequence[Sequence[str]],
    language: str,
    tokenize: str | None = None,
) -> dict[str, Any]:
    """The baseline's BLEU, and the p-value of the difference from 1,000 paired resamples."""
    logging.getLogger("sacrebleu").setLevel(logging.WARNING)
    systems = [("baseline", baseline), ("system", hypotheses)]
    signatures, results = PairedTest(
        systems,
        {"BLEU": bleu_metric(language, tokenize)},
        references,
        test_type="bs",
        n_samples=1000,
    )()
    first, second = results["BLEU"]
    # With no difference at all, sacreBLEU's strict comparison would report its smallest p.
    p_value = 1.0 if first.score == second.score else second.p_value
    return {"baseline_bleu": first.score, "p_value": p_value, "signature": str(signatures["BLEU"])}
