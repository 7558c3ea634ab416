"""What a step measures."""

from typing import Any, NamedTuple


class Totals(NamedTuple):
    """Sums, so that batches, replicas and steps add up by their weight. Tensors or floats."""

    # Over real target tokens:
    loss: Any
    accuracy: Any
    output_support: Any
    gold_in_support: Any
    attention_support: Any
    target_tokens: Any
    # Over both sides of the batch:
    padding: Any
    slots: Any
    # Over updates. A step that is skipped has every total zero.
    gradient_norm: Any = 0.0
    updates: Any = 0.0

    def plus(self, other: Totals) -> Totals:
        return Totals(*map(sum, zip(self, other, strict=True)))

    def means(self) -> dict[str, float]:
        """What is logged. All are zero where every step was skipped."""
        by_token = ("loss", "accuracy", "output_support", "gold_in_support", "attention_support")
        return {name: getattr(self, name) / max(self.target_tokens, 1) for name in by_token} | {
            "padding_share": self.padding / max(self.slots, 1),
            "gradient_norm": self.gradient_norm / max(self.updates, 1),
        }


NO_TOTALS = Totals(*[0.0] * len(Totals._fields))
