"""How long each toolkit trains on Tatoeba to reach the test BLEU of a tuned OpenNMT-tf."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import optimized_transformer as ot
from experiments.benchmarks.peers import opennmt_command
from experiments.benchmarks.report import row
from experiments.benchmarks.training import train_ours, train_peer, watch
from optimized_transformer.config import Settings
from optimized_transformer.data.prepared import PreparedData
from optimized_transformer.evaluation import scoring
from optimized_transformer.presets import preset_settings

_PEER = {"model.norm": "pre", "training.steps": 3000, "training.validate_every": 500}
_RATES, _DROPOUTS = (1e-3, 2e-3, 4e-3), (0.1, 0.0, 0.2)
_OUR_STEPS = (600, 750, 900, 1100, 1350, 1650, 2000, 2500, 3000)


class Trial(NamedTuple):
    """One of the peer's runs, at the checkpoint that is best on dev."""

    dev_bleu: float
    step: int
    seconds: float
    rate: float
    dropout: float


def _bleu(translations: list[str], data: PreparedData, name: str) -> float:
    return scoring.score(translations, [data.read_set(name)[1]], "en")["bleu"]


def _peer_run(corpus: Path, rate: float, dropout: float) -> tuple[Path, Settings]:
    changes = _PEER | {"training.learning_rate": rate, "model.dropout": dropout}
    return corpus / f"peer-{rate}-{dropout}", preset_settings("transformer", "tiny", changes)


def _try_peer(data: PreparedData, corpus: Path, rate: float, dropout: float) -> Trial:
    folder, settings = _peer_run(corpus, rate, dropout)
    every, steps = settings.training.validate_every, settings.training.steps
    evaluation = {"steps": every, "save_eval_predictions": True, "length_bucket_width": 5}
    opennmt_command.configure(corpus, folder, settings, eval=evaluation)
    timed = train_peer(folder, "--with_eval")

    def at(step: int) -> Trial:
        path = folder / f"run/eval/predictions.txt.{step}"
        bleu = _bleu(opennmt_command.read_translations(path, data, "dev"), data, "dev")
        return Trial(bleu, step, timed.steps[step].seconds, rate, dropout)

    return max(map(at, range(every, steps + 1, every)))


def _test_peer(data: PreparedData, corpus: Path, trial: Trial) -> float:
    folder, settings = _peer_run(corpus, trial.rate, trial.dropout)
    search = {"beam_width": 5, "length_penalty": settings.decoding.length_penalty}
    opennmt_command.configure(corpus, folder, settings, params=search, infer={"batch_size": 64})
    command = [*opennmt_command.COMMAND, "--checkpoint_path", f"run/ckpt-{trial.step}", "infer"]
    command += ["--features_file", str(corpus / "test.source"), "--predictions_file", "test.txt"]
    watch(command, opennmt_command.STEP_LINE, folder)
    translations = opennmt_command.read_translations(folder / "test.txt", data, "test")
    return _bleu(translations, data, "test")


def _tune_peer(data: PreparedData, corpus: Path) -> list[Trial]:
    trials = [_try_peer(data, corpus, rate, _DROPOUTS[0]) for rate in _RATES]
    rate = max(trials).rate
    return trials + [_try_peer(data, corpus, rate, dropout) for dropout in _DROPOUTS[1:]]


def time_to_quality(folder: Path, earlier: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """We run `best` with its defaults, ever longer, until it is level with the tuned peer.

    Tuning is not timed, so the trials of an `earlier` row stand, and only their winner runs again.
    """
    data = ot.prepare(corpus="tatoeba", out=folder / "data", settings={"slots": False})
    opennmt_command.write_corpus(data, folder)
    if earlier:
        trials = [Trial(**trial) for trial in earlier["theirs"]["trials"]]
        winner = _try_peer(data, folder, max(trials).rate, max(trials).dropout)
    else:
        winner = max(trials := _tune_peer(data, folder))
    theirs: dict[str, Any] = {
        "per_second": 1 / winner.seconds,
        "bleu": _test_peer(data, folder, winner),
        "trials": [trial._asdict() for trial in trials],
    }

    runs = []
    for steps in _OUR_STEPS:
        own = folder / f"ours-{steps}"
        seconds = train_ours(data, own, {"training.steps": steps}, "--preset=best").seconds
        translator = ot.Translator.load(own / "run", text_rules=False)
        bleu = _bleu(translator.translate(data.read_set("test")[0]), data, "test")
        runs.append({"steps": steps, "per_second": 1 / seconds, "bleu": bleu})
        if bleu >= theirs["bleu"]:
            break
    else:
        raise RuntimeError(f"We never reached the peer's BLEU, {theirs['bleu']:.2f}: {runs}")
    work = "training best to the peer's test BLEU, tiny, Tatoeba"
    yield row(work, "commands", runs[-1] | {"trials": runs}, "OpenNMT-tf", theirs, 2)
