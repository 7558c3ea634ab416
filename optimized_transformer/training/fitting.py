"""Starts a run, or goes on with it, through `keras.Model.fit`."""

import contextlib
import logging
import math
from collections.abc import Sequence
from pathlib import Path

import keras
import tensorflow as tf
from filelock import FileLock, Timeout

from optimized_transformer.config import Settings
from optimized_transformer.data.batches import MixedStream
from optimized_transformer.data.mixture import Mixture
from optimized_transformer.errors import Interrupted, UserError
from optimized_transformer.models import build_model
from optimized_transformer.store.language_pair import LanguagePair
from optimized_transformer.store.runs import Progress, Run
from optimized_transformer.training.best import BestWeights
from optimized_transformer.training.board import Board
from optimized_transformer.training.callbacks.averaging import Averaging
from optimized_transformer.training.callbacks.base import RunState
from optimized_transformer.training.callbacks.counting import Counting
from optimized_transformer.training.callbacks.dev_summaries import DevSummaries
from optimized_transformer.training.callbacks.finishing import Finishing
from optimized_transformer.training.callbacks.overflow import OverflowGuard
from optimized_transformer.training.callbacks.profiling import Profiling
from optimized_transformer.training.callbacks.reading import Reading
from optimized_transformer.training.callbacks.reporting import Reporting
from optimized_transformer.training.callbacks.saving import Saving
from optimized_transformer.training.callbacks.scheduling import Scheduling
from optimized_transformer.training.callbacks.signals import StopOnSignal
from optimized_transformer.training.callbacks.validating import Validating
from optimized_transformer.training.checkpoints import Checkpoints
from optimized_transformer.training.cluster import Cluster
from optimized_transformer.training.cuda import why_no_gpu
from optimized_transformer.training.planning import plan_run
from optimized_transformer.training.schedule import is_finished
from optimized_transformer.training.trainer import Trainer
from optimized_transformer.training.validation import Validator

logger = logging.getLogger(__name__)

Callbacks = Sequence[keras.callbacks.Callback]


def fit_run(
    data: Mixture,
    out: Path,
    settings: Settings,
    parent: Run | None = None,
    callbacks: Callbacks = (),
    strategy: tf.distribute.Strategy | None = None,
) -> Run:
    """Trains until the budget or the patience is spent, or one of `callbacks` stops it.

    Raises:
        Interrupted: After saving a checkpoint, on SIGTERM or SIGINT.
    """
    cluster = Cluster(strategy)
    with _locked(out) if cluster.is_chief else contextlib.nullcontext():
        run = plan_run(data, out, settings, parent)
        trainer = build_trainer(data.languages, run.info.settings, cluster)
        checkpoints = Checkpoints(run, trainer)
        progress = run.progress()
        if not is_finished(settings.training, progress):
            progress = checkpoints.restore() or Progress()
        newest, oldest = cluster.largest([progress.step, -progress.step])
        if newest != -oldest:
            raise UserError(f"the workers see different checkpoints: {out} must be a shared folder")
        if cluster.is_chief:
            run.save()
        if is_finished(settings.training, progress):
            logger.info("%s has already finished, at step %d.", out, progress.step)
            if cluster.is_chief:
                progress.finished = True
                progress.write(run.progress_path)
            return run
        if parent and not progress.step:
            trainer.network.assign_weights(parent.weights())
        _fit(trainer, data, RunState(run, progress, cluster), checkpoints, callbacks)
    return run


def build_trainer(languages: LanguagePair, settings: Settings, cluster: Cluster) -> Trainer:
    keras.utils.set_random_seed(settings.training.seed)
    symbols = languages.source.symbols, languages.target.symbols
    precision = cluster.precision(settings.training.precision)
    policy = "float32" if precision == "bfloat16_products" else precision
    with cluster.strategy.scope():
        network = build_model(settings.model, *symbols, policy)
    return Trainer(network, settings, cluster, precision)


def _fit(
    trainer: Trainer,
    data: Mixture,
    state: RunState,
    checkpoints: Checkpoints,
    users: Callbacks,
) -> None:
    run, progress, cluster = state
    training = run.info.settings.training
    stream = MixedStream(data, run.info.settings)
    _announce(trainer, state, len(stream.buckets))
    first_batch = progress.step * trainer.batches_per_step
    batches = trainer.grouped(stream.dataset(first_batch), first_batch)

    with contextlib.ExitStack() as stack:
        signals = StopOnSignal(state)
        stack.enter_context(signals.listening())
        scheduling, guard = Scheduling(state, has_rivals=bool(users)), OverflowGuard(state)
        # Users' callbacks get each step's logs, and float16's scale follows each step's gradient.
        reading = Reading(state, bool(users) or trainer.network.compute_dtype == "float16")
        reading.listeners.append(guard.note)
        callbacks = [scheduling, Counting(state), guard, reading]
        if cluster.is_chief:  # Only the chief validates and writes.
            board = Board(run.folder / "tensorboard", run.info.settings, progress.step)
            stack.callback(board.close)
            reporting = Reporting(state, board)
            reading.listeners.append(reporting.note)
            stack.enter_context(reporting.bar)
            best = BestWeights(run, progress, Validator(run, data))
            callbacks += [Profiling(state, board), reporting]
            callbacks += [Validating(state, best), DevSummaries(state, best, board)]
            callbacks += [Finishing(state), Averaging(state, checkpoints, best)]
            noting = keras.callbacks.LambdaCallback(on_epoch_end=scheduling.note_rate)
            callbacks += [*users, noting, signals, Saving(state, checkpoints, reading)]
        else:
            callbacks += [Validating(state, None), Finishing(state), *users, signals]

        # An epoch is the steps from one validation to the next.
        epoch_steps = min(training.validate_every, training.steps)
        first_epoch = progress.step // epoch_steps
        trainer.fit(
            batches,
            steps_per_epoch=epoch_steps,
            initial_epoch=first_epoch,
            epochs=first_epoch + math.ceil((training.steps - progress.step) / epoch_steps),
            callbacks=callbacks,
            shuffle=False,
            verbose=0,
        )
    if signals.received and not progress.finished:
        raise Interrupted(signals.received, progress.step)


def _announce(trainer: Trainer, state: RunState, shapes: int) -> None:
    verb = "Resuming" if state.progress.step else "Starting"
    network = trainer.network
    logger.info(
        f"{verb} at step {state.progress.step} on {state.cluster.describe()}: "
        f"{network.count_params():,} parameters, {trainer.precision}, XLA on, "
        f"{shapes} batch shapes to compile."
    )
    if cause := why_no_gpu():
        logger.warning("There is an NVIDIA driver, but no GPU is used: %s.", cause)


def _locked(folder: Path) -> contextlib.AbstractContextManager[object]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"another trainer is using {folder}") from None
