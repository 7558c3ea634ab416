"""SentencePiece vocabularies: learning them, and text to ids and back."""

import contextlib
import hashlib
import io
import itertools
import logging
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto, NormalizerSpec

from optimized_transformer.errors import UserError
from optimized_transformer.text.lines import WHITESPACE, trim
from optimized_transformer.text.rules.marks import SLOTS
from optimized_transformer.text.rules.patterns import LINE_BREAKS
from optimized_transformer.text.symbols import Symbols

logger = logging.getLogger(__name__)


class Vocabulary:
    """Text to ids and back. Encoded text is `prefix`, its pieces, and the end symbol."""

    def __init__(self, model: bytes, symbols: Symbols | None = None, prefix: Sequence[int] = ()):
        self.model, self.prefix = model, list(prefix)
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        slots = 0 if self._pieces.is_unknown(self._pieces.piece_to_id(SLOTS[0])) else len(SLOTS)
        self.symbols = symbols or Symbols(self._pieces.get_piece_size(), slots=slots)
        self._has_bytes = self._pieces.is_byte(self._pieces.piece_to_id("<0x00>"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.digest() == other.digest()

    def digest(self) -> str:
        size, pad, start, end, unknown, _ = self.symbols  # The model tells of its slots itself.
        rest = repr((size, pad, start, end, unknown, self.prefix))
        return hashlib.sha256(self.model + rest.encode()).hexdigest()

    def all_pieces(self) -> list[str]:
        return self.pieces(range(self.symbols.size))

    def with_replacements(self, replacements: Mapping[str, str]) -> Vocabulary:
        """The same pieces, for text that is normalised in another way."""
        proto = ModelProto.FromString(self.model)
        spec = NormalizerSpec.FromString(_normalizer(replacements).serialized_normalizer_spec())
        proto.normalizer_spec.precompiled_charsmap = spec.precompiled_charsmap
        return Vocabulary(proto.SerializeToString(), self.symbols, self.prefix)

    def normalized(self, text: str) -> str:
        return str(self._pieces.normalize(text).replace("▁", " ").strip())

    @property
    def drops_spaces(self) -> bool:
        """Whether spaces between Chinese or Japanese words make no difference."""
        return self.normalized("一 一") == "一一"

    @property
    def lowercases(self) -> bool:
        return self.normalized("A") == "a"

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        threads = -1 if len(texts) > 64 else 1
        rows = self._pieces.encode([trim(text) for text in texts], num_threads=threads)
        if not self._has_bytes:
            rows = [self._resolve(text, row) for text, row in zip(texts, rows, strict=True)]
        return [[*self.prefix, *row, self.symbols.end] for row in rows]

    def _resolve(self, text: str, ids: list[int]) -> list[int]:
        """An imported model may know a piece that its tokeniser does not, and the reverse."""
        if self.symbols.unknown in ids:
            ids = self._pieces.piece_to_id(self._pieces.encode(trim(text), return_type=str))
        return [i if i < self.symbols.size else self.symbols.unknown for i in ids]

    def decode(self, ids: Sequence[int]) -> str:
        return trim(re.sub(f"[{LINE_BREAKS}]", " ", self._pieces.decode(list(ids))))

    def sample_text(self) -> str:
        """A few of the vocabulary's own words."""
        words = (word for piece in self.all_pieces() if (word := piece.lstrip("▁")).isalpha())
        return " ".join(itertools.islice(words, 4))

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return self._pieces.id_to_piece(list(ids))

    def encoded_spans(self, text: str) -> list[tuple[int, int]]:
        """The characters of `text` behind each id that `encode` gives."""
        lead = len(text) - len(text.lstrip(WHITESPACE))
        offsets = self._pieces.encode(trim(text), return_type="offset_mapping")["offsets"]
        spans = [(lead + start, lead + end) for start, end in offsets]
        return [(0, 0)] * len(self.prefix) + spans + [(len(text), len(text))]

    def decoded_ends(self, ids: Sequence[int]) -> list[int]:
        """How much of `decode(ids)` is complete after each id."""
        text = self.decode(ids)
        prefixes = (self.decode(ids[: i + 1]) for i in range(len(ids)))
        return [len(os.path.commonprefix([prefix, text])) for prefix in prefixes]


def train_vocabulary(
    sentences: Sequence[str],
    size: int,
    name: str,
    replacements: Mapping[str, str],
    *,
    slots: bool = False,
    split_digits: bool = False,
) -> Vocabulary:
    """Learns BPE. With byte fallback, any text round-trips but for `replacements`."""
    model, special = io.BytesIO(), Symbols(size)
    with _rules_file(replacements) as rules:
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(sentences),
                model_writer=model,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                byte_fallback=True,
                split_digits=split_digits,
                character_coverage=0.9999,
                max_sentence_length=1 << 16,
                pad_id=special.pad,
                bos_id=special.start,
                eos_id=special.end,
                unk_id=special.unknown,
                user_defined_symbols=list(SLOTS) if slots else [],
                minloglevel=2,
                normalization_rule_tsv=rules,
            )
        except (RuntimeError, ValueError) as error:
            least = re.search(r"required_chars\. \d+ vs (\d+)", str(error))
            advice = f"this text needs at least {least[1]}" if least else str(error)
            raise UserError(f"cannot learn a {name} vocabulary of {size}: {advice}") from None
    proto = ModelProto.FromString(model.getvalue())
    proto.normalizer_spec.ClearField("normalization_rule_tsv")  # A path that differs every time.
    vocabulary = Vocabulary(proto.SerializeToString())
    if vocabulary.symbols.size < size:
        logger.info(
            "The %s vocabulary shrinks from %d to %d: the text has no more pieces.",
            *(name, size, vocabulary.symbols.size),
        )
    return vocabulary


def normalized(texts: list[str], replacements: Mapping[str, str]) -> list[str]:
    return list(_normalizer(replacements).normalize(texts))


def _normalizer(replacements: Mapping[str, str]) -> sentencepiece.SentencePieceNormalizer:
    with _rules_file(replacements) as rules:
        return sentencepiece.SentencePieceNormalizer(rule_tsv=rules)


@contextlib.contextmanager
def _rules_file(replacements: Mapping[str, str]) -> Iterator[str]:
    def codes(text: str) -> str:
        return " ".join(f"{ord(character):X}" for character in text)

    # tensorflow-text prints a notice for a model with no rule, so a non-character gets one.
    rules = {"\ufffe": "\ufffd"} | {old: new for old, new in replacements.items() if old != new}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rules.tsv")
        path.write_text("".join(f"{codes(old)}\t{codes(new)}\n" for old, new in rules.items()))
        yield str(path)
