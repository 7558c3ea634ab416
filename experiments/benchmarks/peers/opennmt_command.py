"""Sets OpenNMT-tf's own commands up on our prepared data. Tokens are our ids, written as words."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from experiments.benchmarks.peers import ROOT
from experiments.jobs import write_json
from optimized_transformer.config import DecodingSettings, Settings, updated
from optimized_transformer.data.prepared import PreparedData
from optimized_transformer.text.lines import write_lines

COMMAND = [
    str(ROOT / ".venvs/addons/bin/onmt-main"),
    *("--model", str(Path(__file__).with_name("opennmt_model.py"))),
    *("--config", "config.json", "--seed", "1"),
]
STEP_LINE = r"Step = (?P<step>\d+) ;.* (?P<rate>\d+) target"
_SIDES = ("source", "target")


def write_corpus(data: PreparedData, folder: Path) -> None:
    """The training pairs, each other set, and both vocabularies."""
    from optimized_transformer.data.batches import BatchStream

    stream = BatchStream(data, updated(Settings(), {"training.pack": False}))
    batches = list(stream.dataset().take(stream.batches_in_epoch).as_numpy_iterator())
    for index, side in enumerate(_SIDES):
        vocabulary = getattr(data.languages, side)
        rows = (row[row > 0] for batch in batches for row in batch[index] if row[0])
        _write_ids(folder / f"train.{side}", rows)
        for name in data.manifest.sets:
            _write_ids(folder / f"{name}.{side}", vocabulary.encode(data.read_set(name)[index]))
        words = ["<blank>", "<s>", "</s>", *map(str, range(4, vocabulary.symbols.size))]
        write_lines(folder / f"vocabulary.{side}", words)


def configure(corpus: Path, folder: Path, settings: Settings, **sections: dict[str, Any]) -> None:
    """A folder to run `COMMAND` in, with the shape and budget of `settings`."""
    training = settings.training
    files = {f"{side}_vocabulary": f"vocabulary.{side}" for side in _SIDES}
    for use, name in (("train", "train"), ("eval", "dev")):
        files |= {f"{use}_features_file": f"{name}.source", f"{use}_labels_file": f"{name}.target"}
    schedule = {"max_step": training.steps, "warmup_steps": training.warmup_steps}
    config: dict[str, Any] = {
        "data": {key: str(corpus / name) for key, name in files.items()},
        "params": {
            "average_loss_in_time": True,
            "label_smoothing": training.label_smoothing,
            "optimizer": "LazyAdam",
            "optimizer_params": {"beta_1": 0.9, "beta_2": 0.98},
            "learning_rate": training.learning_rate,
            "decay_type": "CosineAnnealing",
            "decay_params": schedule,
        },
        "train": {
            "batch_size": training.batch_tokens,
            "batch_type": "tokens",
            "length_bucket_width": 1,
            "sample_buffer_size": -1,
            "max_step": training.steps,
            "save_summary_steps": training.log_every,
            "save_checkpoints_steps": training.validate_every,
            "keep_checkpoint_max": 100,
        },
    }
    for name, changes in sections.items():
        config[name] = config.get(name, {}) | changes
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", config | {"model_dir": "run"})
    write_json(folder / "shape.json", settings.model.model_dump())


def read_translations(path: Path, data: PreparedData, name: str) -> list[str]:
    """Of the set `name`, cut at our limit on length: the peer lets a repetition run far longer."""
    from optimized_transformer.translation.ids import output_limit

    sources, texts = data.languages.source.encode(data.read_set(name)[0]), []
    for source, line in zip(sources, path.read_text("utf-8").splitlines(), strict=True):
        ids = [int(word) for word in line.split() if word.isdigit()]
        limit = output_limit(len(source), DecodingSettings())
        texts.append(data.languages.target.decode(ids[:limit]))
    return texts


def _write_ids(path: Path, sentences: Iterable[Sequence[int]]) -> None:
    """Without the end symbol, which the peer adds itself."""
    write_lines(path, [" ".join(map(str, ids[:-1])) for ids in sentences])
