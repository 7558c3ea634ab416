"""What the readers share: the options, the report of what was read, and the check of scripts."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from optimized_transformer.errors import UserError
from optimized_transformer.text.languages import has_words, is_in_script, matching, script_of
from optimized_transformer.text.lines import trim

type Pairs = Iterable[tuple[str, ...]]

_SAMPLE = 1000
_ROLES = (("source", "target"), ("src", "tgt"), ("src", "trg"))


@dataclasses.dataclass
class Reading:
    source_language: str
    target_language: str
    encoding: str = "utf-8"
    columns: Sequence[str] | None = None
    """The source's and the target's column, each by name or by number from 1."""
    skipped: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    """Rows that held no pair, by reason."""
    notes: list[str] = dataclasses.field(default_factory=list)
    """For each input, where the two sides were taken from, and its first pair."""

    @property
    def languages(self) -> tuple[str, str]:
        return self.source_language, self.target_language

    def find_sides(self, labels: Sequence[str], where: str) -> tuple[int, int] | None:
        """The places of the two sides among a header's cells or a record's keys, if named."""
        names = [trim(label).casefold() for label in labels]
        given = [tuple(trim(name).casefold() for name in self.columns)] if self.columns else []
        for source, target in given or _ROLES:
            if source in names and target in names:
                return names.index(source), names.index(target)
        if self.columns and not all(map(str.isdecimal, self.columns)):
            return None
        sources, targets = (matching(code, map(trim, labels)) for code in self.languages)
        if not sources or not targets or sources == targets and len(sources) == 1:
            return None
        if len(sources) + len(targets) > 2 and not self.columns:
            choices = ", ".join(labels[place] for place in sorted({*sources, *targets}))
            raise UserError(f"{where}: the sides could be any of {choices}; choose with --columns")
        return sources[0], targets[0]

    def fits(self, pair: Sequence[str]) -> bool:
        return all(map(is_in_script, pair, self.languages, strict=False))

    def checked(
        self, pairs: Pairs, origin: str, sides: Sequence[str], advice: str
    ) -> Iterator[tuple[str, ...]]:
        """Passes pairs on, and refuses the input at its end if a side is not in its language.

        `sides` says where each side comes from; a reader may fill it in before its first pair.
        """
        sample: list[tuple[str, ...]] = []
        stride = 1
        for index, pair in enumerate(pairs):
            # Equal sides are left to the cleaning, which has a better name for them.
            if index % stride == 0 and all(map(trim, pair)) and pair[0] != pair[1]:
                sample.append(pair)
                if len(sample) == 2 * _SAMPLE:  # Thinned, so that it spans the whole input.
                    sample, stride = sample[::2], 2 * stride
            yield pair
        if not sample:
            return
        for side, code in enumerate(self.languages):
            texts = [pair[side] for pair in sample]
            wrong = [text for text in texts if not is_in_script(text, code)]
            if 2 * len(wrong) > len(texts):
                fault = (
                    f"is not in {code}'s script ({script_of(code)})"
                    if has_words(wrong[0])
                    else "has no words"
                )
                hint = (
                    f", or name another script as in {code}-Latn"
                    if script_of(code) != "Latn"
                    else ""
                )
                raise UserError(
                    f"{origin}: {sides[side]} {fault}, as in {wrong[0][:60]!r}; {advice}{hint}"
                )
        taken = (
            f"  {code} from {place}: {trim(text)[:100]!r}"
            for code, place, text in zip(self.languages, sides, sample[0], strict=True)
        )
        self.notes.append("\n".join([f"Read {origin}", *taken]))
