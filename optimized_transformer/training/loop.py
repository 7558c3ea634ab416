"""`train`: starts a run, or goes on with it."""

import contextlib
import logging
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

import keras
import tensorflow as tf
from filelock import FileLock, Timeout

from optimized_transformer.config import Settings
from optimized_transformer.data.batches import BatchStream
from optimized_transformer.data.prepared import PreparedData
from optimized_transformer.errors import Interrupted, UserError
from optimized_transformer.models import build_model
from optimized_transformer.runs import Progress, Run
from optimized_transformer.training.board import Board
from optimized_transformer.training.checkpoints import Checkpoints
from optimized_transformer.training.cluster import Cluster
from optimized_transformer.training.planning import plan_run
from optimized_transformer.training.supervisor import Supervisor, is_finished
from optimized_transformer.training.trainer import Trainer
from optimized_transformer.training.validation import Validator

logger = logging.getLogger(__name__)

_FIRST_FLOAT16_LOSS_SCALE = 2.0**15


def train(
    data: PreparedData,
    out: Path | str,
    settings: Settings,
    init_from: Run | None = None,
    strategy: tf.distribute.Strategy | None = None,
) -> Run:
    """Trains until the budget or the patience is spent.

    Raises:
        Interrupted: After saving a checkpoint, on SIGTERM or SIGINT.
    """
    out, cluster = Path(out), Cluster(strategy)
    with _locked(out) if cluster.is_chief else contextlib.nullcontext():
        run = plan_run(data, out, settings, init_from)
        if cluster.is_chief:
            run.save()
        trainer = build_trainer(data, settings, cluster)
        checkpoints = Checkpoints(run, trainer)
        progress = checkpoints.restore() or _fresh_progress(trainer, init_from)
        newest, oldest = cluster.largest([progress.step, -progress.step])
        if newest != -oldest:
            raise UserError(f"the workers see different checkpoints: {out} must be a shared folder")
        if is_finished(run, progress):
            logger.info("%s has already finished, at step %d.", out, progress.step)
            if cluster.is_chief:
                progress.finished = True
                progress.write(out / "progress.json")
            return run

        training = settings.training
        stream = BatchStream(data, training)
        logger.info(
            "%s at step %d: %s parameters, %s, %d replica(s), XLA on, %d batch shapes to compile.",
            *("Resuming" if progress.step else "Starting", progress.step),
            *(f"{trainer.model.count_params():,}", trainer.model.dtype_policy.name),
            *(cluster.replicas, len(stream.buckets)),
        )
        batches = trainer.grouped(stream.dataset(progress.step * trainer.batches_per_step))
        with contextlib.ExitStack() as stack:
            board = None
            if cluster.is_chief:
                board = Board(out / "tensorboard", settings, progress.step)
                stack.callback(board.close)
            supervisor = Supervisor(
                run, progress, cluster, checkpoints, Validator(run, data), board
            )
            stack.enter_context(_signals_to(supervisor))
            steps = training.steps - progress.step
            trainer.fit(
                batches, steps_per_epoch=steps, callbacks=[supervisor], verbose=0, shuffle=False
            )
    if not progress.finished:
        raise Interrupted(supervisor.signal, progress.step)
    return run


def build_trainer(data: PreparedData, settings: Settings, cluster: Cluster) -> Trainer:
    keras.utils.set_random_seed(settings.training.seed)
    symbols = data.languages.source.symbols, data.languages.target.symbols
    with cluster.strategy.scope():
        model = build_model(
            settings.model, *symbols, cluster.precision(settings.training.precision)
        )
    return Trainer(model, settings, cluster.strategy)


def _fresh_progress(trainer: Trainer, parent: Run | None) -> Progress:
    if parent:
        trainer.model.assign_weights(parent.weights())
    scaled = trainer.model.compute_dtype == "float16"
    return Progress(loss_scale=_FIRST_FLOAT16_LOSS_SCALE if scaled else 1.0)


def _locked(folder: Path) -> contextlib.AbstractContextManager[object]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"another trainer is using {folder}") from None


@contextlib.contextmanager
def _signals_to(supervisor: Supervisor) -> Iterator[None]:
    """SIGTERM and SIGINT let the step end and be saved; a second Ctrl-C does not wait."""

    def request_stop(number: int, _: object) -> None:
        if supervisor.signal and number == signal.SIGINT:
            raise KeyboardInterrupt
        supervisor.signal = number

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if in_main_thread else ()
    before = {number: signal.signal(number, request_stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
