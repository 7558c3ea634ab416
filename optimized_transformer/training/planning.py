"""Checks a request to train against what is on disk. Quick, and without TensorFlow."""

from pathlib import Path

from optimized_transformer.config import Settings, differences
from optimized_transformer.data.mixture import Mixture
from optimized_transformer.errors import UserError
from optimized_transformer.store.runs import Run, RunInfo
from optimized_transformer.training.schedule import dense_start_end, is_finished

MAY_CHANGE_ON_RESUME = (
    "decoding.",
    "training.steps",
    "training.max_minutes",
    "training.patience",
    "training.precision",
    "training.validate_every",
    "training.checkpoint_every",
    "training.log_every",
    "training.keep_checkpoints",
    "training.average_checkpoints",
    "training.profile_step",
)
_MAY_CHANGE_ON_FINE_TUNING = ("dropout", "attention_dropout")
_WRITTEN_BEFORE_RUN_JSON = {"source.model", "target.model", "vocabulary.json"}


def plan_run(data: Mixture, out: Path, settings: Settings, parent: Run | None) -> Run:
    """The run that `out` will hold, or an error that names what stands in the way."""
    origin, first = data.origin, data.corpora[0].folder
    if parent:
        if out.resolve() == parent.folder.resolve():
            raise UserError("--out must differ from --init-from, which is left untouched")
        parent.languages.require_same_vocabulary(data.languages, parent.folder, first)
        changes = differences(parent.info.settings.model.flat(), settings.model.flat())
        if fixed := [c for c in changes if not c.startswith(_MAY_CHANGE_ON_FINE_TUNING)]:
            raise UserError(f"the model must stay that of {parent.folder}: {'; '.join(fixed)}")
        origin = f"{parent.info.origin}, fine-tuned on {origin}"
    elif settings.model.share_embeddings and not data.languages.has_joint_vocabulary():
        raise UserError("model.share_embeddings needs data prepared with joint_vocabulary=true")

    info = RunInfo(
        settings=settings,
        origin=origin,
        data_fingerprint=data.fingerprint,
        fine_tuned=bool(parent),
    )
    if Run.exists(out):
        stored = Run.open(out)
        _check_resume(stored, info, data)
        info.origin, info.fine_tuned = stored.info.origin, stored.info.fine_tuned
        info.dense_start_end = dense_start_end(stored.info, stored.progress())
    elif out.exists():
        names = {path.name for path in out.iterdir() if not path.name.startswith(".")}
        if names - _WRITTEN_BEFORE_RUN_JSON:
            raise UserError(f"{out} is not empty, and is not a run")
    return Run(out, info, data.languages)


def _check_resume(stored: Run, wanted: RunInfo, data: Mixture) -> None:
    first, *others = (corpus.folder for corpus in data.corpora)
    stored.languages.require_same_vocabulary(data.languages, stored.folder, first)
    changes = differences(stored.info.settings.flat(), wanted.settings.flat())
    problems = [change for change in changes if not change.startswith(MAY_CHANGE_ON_RESUME)]
    if stored.info.data_fingerprint != wanted.data_fingerprint:
        given = "this mixture of corpora and weights" if others else first
        problems.append(f"{given} is not the data that it was trained on")
    if problems:
        raise UserError(
            f"cannot resume {stored.folder}: {'; '.join(problems)}. Choose another --out"
        )
    progress = stored.progress()
    has_started = progress.step > 0
    if (
        has_started
        and not stored.checkpoint_steps()
        and not is_finished(wanted.settings.training, progress)
    ):
        raise UserError(
            f"cannot resume {stored.folder} at step {progress.step}: its checkpoints are gone. "
            f"Train on from its weights with --init-from {stored.folder} and another --out"
        )
