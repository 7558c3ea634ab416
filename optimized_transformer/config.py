"""Typed, validated settings. `docs/settings.md` describes each one."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from optimized_transformer.errors import UserError

MAX_TOKENS = 512
"""The longest sentence, in subword tokens, that any setting may ask for."""
MAX_BEAMS = 256

Rate = Annotated[float, Field(ge=0, lt=1)]
Length = Annotated[int, Field(ge=8, le=MAX_TOKENS)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
_REGISTERED = r"^([\w.]+>\w+|[A-Z]\w*)$"
Registered = Annotated[str, Field(pattern=_REGISTERED)]
"""A user's class: "package>Name" as registered with Keras, or "Name" alone."""
Normalizer = Literal["softmax", "entmax15", "sparsemax"] | Annotated[float, Field(ge=1, le=2)]

_TRANSFORMER_ONLY = (
    "heads",
    "feed_forward_width",
    "attention_dropout",
    "source_positions",
    "target_positions",
    "interleaved_sinusoids",
    "norm",
    "rms_norm",
    "biases",
    "head_width",
    "activation",
    "gated",
    "relative_buckets",
    "relative_max_distance",
    "scale_embeddings",
    "encoder_attention",
    "decoder_attention",
    "sparse_attention_scale",
)
_NOT_READ_BY = {
    "transformer": ("embedding_width", "kernel_size"),
    "convs2s": _TRANSFORMER_ONLY,
    "rnnsearch": (*_TRANSFORMER_ONLY, "kernel_size", "encoder_layers", "decoder_layers"),
    "rnn": (*_TRANSFORMER_ONLY, "kernel_size", "cross_attention"),
}


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def flat(self) -> dict[str, Any]:
        """Every value by its dotted name."""
        return flatten(self.model_dump())

    def unread(self) -> dict[str, str]:
        """The settings that have no effect beside the others, each with the reason."""
        return {}

    def refuse_unread(self, given: Iterable[str]) -> None:
        unread = self.unread()
        if problems := [f"{key} has no effect: {unread[key]}" for key in given if key in unread]:
            raise UserError("; ".join(problems))


class DataSettings(Section):
    source_vocabulary: NonNegativeInt = 0
    target_vocabulary: NonNegativeInt = 0
    joint_vocabulary: bool = False
    vocabulary_sample: PositiveInt = 500_000
    lowercase: bool = False
    normalize: bool = True
    slots: bool = True
    max_length: Length = 128
    max_length_ratio: Annotated[float, Field(ge=1)] = 9.0
    dev_size: PositiveInt = 2000
    shard_size: PositiveInt = 200_000
    seed: Seed = 1


class ModelSettings(Section):
    architecture: Literal["transformer", "rnnsearch", "convs2s", "rnn"] | Registered = "transformer"
    width: PositiveInt = 512
    embedding_width: PositiveInt = 512
    encoder_layers: PositiveInt = 6
    decoder_layers: PositiveInt = 6
    heads: PositiveInt = 8
    head_width: NonNegativeInt = 0
    feed_forward_width: PositiveInt = 2048
    kernel_size: PositiveInt = 3
    dropout: Rate = 0.1
    attention_dropout: Rate = 0.0
    source_positions: Literal["sinusoid", "bilstm", "bilstm_residual", "relative"] | Registered = (
        "sinusoid"
    )
    target_positions: Literal["sinusoid", "lstm", "lstm_residual", "relative"] | Registered = (
        "sinusoid"
    )
    interleaved_sinusoids: bool = True
    relative_buckets: Annotated[int, Field(ge=4)] = 32
    relative_max_distance: PositiveInt = 128
    norm: Literal["post", "pre"] = "post"
    rms_norm: bool = False
    biases: bool = True
    activation: Literal["relu", "gelu", "gelu_tanh", "silu"] = "relu"
    gated: bool = False
    scale_embeddings: bool = True
    share_embeddings: bool = False
    tie_output: bool = True
    output_bias: bool = False
    encoder_attention: Normalizer = "softmax"
    decoder_attention: Normalizer = "softmax"
    cross_attention: Normalizer = "softmax"
    output: Normalizer = "softmax"
    sparse_attention_scale: PositiveFloat = 0.25
    sparse_output_scale: PositiveFloat = 0.2

    @pydantic.field_validator("target_positions", mode="before")
    @classmethod
    def _causal(cls, value: object) -> object:
        if str(value).lower().rpartition(">")[2].startswith("bilstm"):
            raise ValueError("a BiLSTM would read the word to be predicted; use lstm")
        return value

    def names_own_class(self) -> bool:
        names = (self.architecture, self.source_positions, self.target_positions)
        return any(re.match(_REGISTERED, name) for name in names)

    @pydantic.model_validator(mode="after")
    def _fits(self) -> Self:
        if self.architecture == "transformer" and not self.head_width and self.width % self.heads:
            raise ValueError(f"{self.heads} heads do not divide width {self.width}")
        if self.width % 2:
            raise ValueError(f"width must be even, got {self.width}")
        if 2 * self.relative_max_distance <= self.relative_buckets:
            raise ValueError("relative_max_distance must be more than half of relative_buckets")
        if self.kernel_size % 2 == 0:
            raise ValueError(f"kernel_size must be odd, got {self.kernel_size}")
        if self.architecture == "rnn" and self.encoder_layers != self.decoder_layers:
            raise ValueError("rnn needs as many encoder_layers as decoder_layers")
        return self


class TrainingSettings(Section):
    steps: PositiveInt = 100_000
    batch_tokens: PositiveInt = 4096
    batch_sentences: NonNegativeInt = 0
    accumulate: PositiveInt = 1
    buckets: Annotated[int, Field(ge=1, le=32)] = 16
    pack: bool = True
    optimizer: Literal["adam", "nesterov", "muon"] = "adam"
    learning_rate: PositiveFloat = 3.49e-4
    warmup_steps: NonNegativeInt = 4000
    decay: Literal["inverse_sqrt", "linear", "cosine", "constant"] = "inverse_sqrt"
    weight_decay: Rate = 0.0
    clip_norm: NonNegativeFloat = 1.0
    label_smoothing: Rate = 0.1
    sparse_label_smoothing: Rate = 0.0
    consistency: Annotated[float, Field(ge=0, le=100)] = 0.0
    dense_start: Rate = 0.7
    precision: Literal[
        "auto", "float32", "bfloat16_products", "mixed_bfloat16", "mixed_float16"
    ] = "auto"
    seed: Seed = 1
    validate_every: PositiveInt = 2000
    checkpoint_every: PositiveInt = 1000
    log_every: PositiveInt = 50
    keep_checkpoints: PositiveInt = 5
    average_checkpoints: NonNegativeInt = 5
    patience: NonNegativeInt = 10
    max_minutes: NonNegativeFloat = 0
    profile_step: NonNegativeInt = 0


class DecodingSettings(Section):
    beam_size: Annotated[int, Field(ge=1, le=MAX_BEAMS)] = 5
    batch_size: Annotated[int, Field(ge=1, le=4096)] = 32
    prune: Annotated[float, Field(ge=0, le=1000)] = 1.75
    precision: Literal["float32", "int8"] = "float32"
    length_penalty: Annotated[float, Field(ge=0, le=10)] = 1.0
    no_repeat_ngram: Annotated[int, Field(ge=0, le=10)] = 0
    max_source_length: Length = 256
    max_output_ratio: Annotated[float, Field(ge=0, le=10)] = 2.0
    max_output_extra: Annotated[int, Field(ge=1, le=MAX_TOKENS)] = 10
    text_rules: bool = True
    sample: bool = False
    temperature: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    top_k: NonNegativeInt = 0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    seed: Seed = 1

    def unread(self) -> dict[str, str]:
        if self.sample:
            return dict.fromkeys(("beam_size", "prune"), "a sample is drawn without a beam")
        return dict.fromkeys(("temperature", "top_k", "top_p", "seed"), "it needs sample")

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """As `updated`, but refuses a change that would have no effect."""
        settings = updated(self, changes)
        settings.refuse_unread(changes)
        return settings

    def check_n_best(self, n_best: int) -> None:
        if self.sample and not 1 <= n_best <= MAX_BEAMS:
            raise UserError(f"n-best must be from 1 to {MAX_BEAMS}")
        if not self.sample and not 1 <= n_best <= self.beam_size:
            raise UserError(f"n-best must be from 1 to the beam size, {self.beam_size}")

    def check_glossary(self, glossary: Mapping[str, str]) -> None:
        if glossary and not self.text_rules:
            raise UserError("a glossary has no effect with text_rules=false")


class Settings(Section):
    """All that a run stores about how it was made and how it decodes."""

    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    decoding: DecodingSettings = DecodingSettings()

    def can_pack(self) -> bool:
        """Only our Transformer, with our position coders, keeps the sentences of a row apart."""
        is_ours = self.model.architecture == "transformer" and not self.model.names_own_class()
        return is_ours and not self.training.batch_sentences

    def packs(self) -> bool:
        return self.training.pack and self.can_pack()

    def unread(self) -> dict[str, str]:
        model, training = self.model, self.training
        unread = {f"decoding.{key}": reason for key, reason in self.decoding.unread().items()}

        def note(reason: str, *keys: str) -> None:
            unread.update(dict.fromkeys(keys, reason))

        def is_dense(*normalizers: Normalizer) -> bool:
            return set(normalizers) <= {"softmax", 1}

        if model.architecture == "transformer":
            if "sinusoid" not in (model.source_positions, model.target_positions):
                note("no positions are sinusoids", "model.interleaved_sinusoids")
            if "relative" not in (model.source_positions, model.target_positions):
                relative = ("model.relative_buckets", "model.relative_max_distance")
                note("no positions are relative", *relative)
            if is_dense(model.encoder_attention, model.decoder_attention, model.cross_attention):
                note("all attention is softmax", "model.sparse_attention_scale")
        for name in _NOT_READ_BY.get(model.architecture, ()):
            note(f"{model.architecture} does not read it", f"model.{name}")
        if is_dense(model.output):
            sparse = ("training.sparse_label_smoothing", "training.dense_start")
            note("the output is softmax", "model.sparse_output_scale", *sparse)
        elif not training.dense_start:
            note("the output never trains as softmax", "training.label_smoothing")
        if not (model.dropout or model.attention_dropout or model.names_own_class()):
            note("without dropout, two readings are alike", "training.consistency")
        if training.batch_sentences:
            note("training.batch_sentences is set", "training.batch_tokens")
        if not self.can_pack():
            note("only the built-in Transformer packs, in batches by tokens", "training.pack")
        return unread


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= (
            flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def updated[S: Section](settings: S, changes: Mapping[str, Any]) -> S:
    """A validated copy with `changes`, whose keys are dotted names."""
    known, values = list(settings.flat()), settings.model_dump()
    for key, value in changes.items():
        if key not in known:
            by_last_word = {name.rpartition(".")[2]: name for name in known}
            nearest = difflib.get_close_matches(key.rpartition(".")[2], by_last_word, 1, 0)[0]
            raise UserError(f"unknown setting {key!r}; the nearest is {by_last_word[nearest]!r}")
        section, _, name = key.rpartition(".")
        (values[section] if section else values)[name] = value
    try:
        return type(settings).model_validate(values)
    except pydantic.ValidationError as error:
        raise UserError(f"bad setting {first_problem(error)}") from None


def first_problem(error: pydantic.ValidationError) -> str:
    problem = error.errors()[0]
    name = ".".join(str(part) for part in problem["loc"][:2] if "[" not in str(part))
    given = f" (got {problem['input']!r:.60})" if problem["type"] != "value_error" else ""
    return f"{name}: {problem['msg'].removeprefix('Value error, ')}{given}"


def read_config(path: Path) -> dict[str, Any]:
    """The changes in a TOML file, by dotted name."""
    try:
        return flatten(tomllib.loads(path.read_text("utf-8-sig")))
    except ValueError as error:
        raise UserError(f"{path} is not valid UTF-8 TOML: {error}") from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """The changes in `key=value` strings."""
    changes = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"--set takes key=value, got {assignment!r}")
        changes[key.strip()] = value.strip()
    return changes


def without_prefix(changes: Mapping[str, Any] | None, prefix: str) -> dict[str, Any]:
    """Changes to one section, whose keys may or may not name it."""
    return {key.removeprefix(prefix): value for key, value in flatten(changes or {}).items()}


def split_off_data(changes: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The changes for `prepare`, without their prefix, and all others."""
    for_data = {key: value for key, value in changes.items() if key.startswith("data.")}
    others = {key: value for key, value in changes.items() if key not in for_data}
    return without_prefix(for_data, "data."), others


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [f"{key} was {old[key]}, now {new[key]}" for key in old if old[key] != new[key]]
