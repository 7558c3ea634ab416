"""Training in real processes, under real signals."""

import json
import os
import resource
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import toys
from toys import logged

from optimized_transformer.store.files import read_arrays
from optimized_transformer.store.runs import Run

BUDGET = {
    "training.checkpoint_every": 10,
    "training.validate_every": 20,
    "training.log_every": 1,
    "model.dropout": 0.1,
}

# Sends the process a signal at a chosen step, or while it writes that step's checkpoint.
SABOTAGED = """
import os, sys
from optimized_transformer.cli import configure_process, main
configure_process()
from optimized_transformer.training.callbacks.counting import Counting
number, step, when = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
def die_in_save(descriptor):
    os.ftruncate(descriptor, 1000)
    os.kill(os.getpid(), number)
def before_step(self, batch, logs=None):
    if self.progress.step + 1 == step:
        if when == "save":
            os.fsync = die_in_save
        else:
            os.kill(os.getpid(), number)
Counting.on_train_batch_begin = before_step
sys.exit(main(sys.argv[4:]))
"""


def start(data, out, changes=None, sabotage=None, **options):
    program = [sys.executable, "-c", SABOTAGED, *map(str, sabotage)] if sabotage else toys.COMMAND
    flags = toys.set_flags(toys.SMALL | BUDGET | (changes or {}))
    command = [*program, "train", "--data", data.folder, "--out", out, "--steps", "40", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **pipes, **options)


def finish(process, status=0):
    try:
        _, errors = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == status and "Traceback" not in errors, errors
    return errors


def final_state(folder):
    arrays = read_arrays(Run.open(folder).checkpoint_path(40), without="training_state/progress")
    progress = Run.open(folder).progress()
    return arrays, (progress.best.step, progress.best.bleu, progress.stale_validations)


def test_a_run_survives_everything_and_ends_the_same(data, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    first = start(data, whole)
    assert "Starting at step 0 on the CPU" in first.stderr.readline()
    first.send_signal(signal.SIGSTOP)
    try:
        assert "another trainer" in finish(start(data, whole), 1)
    finally:
        first.send_signal(signal.SIGCONT)
    assert "tokens/s" in finish(first)

    assert "saved at step 17" in finish(start(data, broken, None, (15, 17, "step")), 143)
    finish(start(data, broken, None, (9, 30, "save")), -9)
    assert Run.open(broken).checkpoint_steps() == [10, 17, 20]

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    assert "error: " in finish(start(data, broken, preexec_fn=fill_disk), 1)
    assert "Resuming at step 20" in finish(start(data, broken))

    np.testing.assert_equal(final_state(broken), final_state(whole))
    assert logged(broken)["train/loss"] == list(range(1, 41))
    assert not list(broken.rglob("*.partial"))


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


@pytest.mark.slow
def test_two_workers_one_killed_equal_one_process_that_accumulates(data, tmp_path):
    plain = {"training.optimizer": "nesterov"}  # Adam would magnify rounding in zero gradients.

    def workers(sabotage):
        cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}
        tasks = ({"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2))
        return [
            start(
                data, tmp_path / "two", plain, own, env=os.environ | {"TF_CONFIG": json.dumps(task)}
            )
            for task, own in zip(tasks, (None, sabotage), strict=True)
        ]

    chief, other = workers((9, 25, "step"))
    finish(other, -9)
    assert "a worker was lost" in finish(chief, 1)
    for process in workers(None):
        assert "Resuming at step 20" in finish(process)
    finish(start(data, tmp_path / "one", plain | {"training.accumulate": 2}))
    two, one = (final_state(tmp_path / name)[0] for name in ("two", "one"))
    for name in one:
        np.testing.assert_allclose(two[name], one[name], atol=1e-4)


MIRRORED = """
import sys, numpy as np, tensorflow as tf, toys
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from optimized_transformer.data.prepared import PreparedData
from optimized_transformer.training.cluster import Cluster
from optimized_transformer.training.fitting import build_trainer
from optimized_transformer.training.trainer import StepBatches
ids = np.random.default_rng(0).integers(4, 200, (2, 2, 3, 10)).astype("int32")
ids[:, 0, 1:] = ids[:, 0, :, 3:] = 0
results = []
for strategy, accumulate in ((tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), 1), (None, 2)):
    settings = toys.settings(accumulate=accumulate, optimizer="nesterov", pack=False)
    trainer = build_trainer(PreparedData.open(sys.argv[1]).languages, settings, Cluster(strategy))
    trainer.optimizer.learning_rate = 0.5
    trainer.make_train_function()
    batches = StepBatches(*map(tf.constant, (*ids, [[3, 10, 10]] * 2, [0, 1])))
    trainer.train_function(iter([batches]))
    (totals,) = trainer.read_totals()
    assert totals.target_tokens == 33 and totals.gradient_norm > 0
    assert trainer.optimizer.iterations.numpy() == 1
    copies = [trainer.strategy.experimental_local_results(w.value) for w in trainer.network.weights]
    results += [np.concatenate([np.ravel(c) for c in copy]) for copy in zip(*copies)]
assert len(results) == 3
for other in results[1:]:
    np.testing.assert_allclose(other, results[0], atol=1e-5)
"""


def test_two_replicas_of_3_and_30_tokens_make_one_update(data):
    command = [sys.executable, "-c", MIRRORED, data.folder]
    finish(subprocess.Popen(command, cwd=toys.ROOT / "tests", stderr=subprocess.PIPE, text=True))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_flat_over_twenty_epochs(data, tmp_path):
    from optimized_transformer.data.batches import BatchStream

    epoch = BatchStream(data, toys.settings()).batches_in_epoch
    every = {key: epoch for key in BUDGET if key.endswith("every")} | {"training.patience": 0}
    flags = [*toys.set_flags(toys.SMALL | every), "--steps", str(21 * epoch)]
    command = [*toys.COMMAND, "train", "--data", data.folder, "--out", tmp_path, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        pages = []
        for line in process.stderr:
            if "dev BLEU" in line:
                with open(f"/proc/{process.pid}/statm") as status:
                    pages.append(int(status.read().split()[1]))
    # The sparse phase, which compiles a step of its own, begins in the fifteenth epoch.
    assert pages[13] < 1.06 * pages[2] and pages[19] < 1.03 * pages[15], pages
