import contextlib
import os
import shutil

import pytest
import toys
from filelock import FileLock

pytest.register_assert_rewrite("echo")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
# With toy models, compiling takes longer than running.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")


@pytest.fixture(scope="session", autouse=True)
def common(tmp_path_factory):
    """A folder that all workers of this test run share."""
    base = tmp_path_factory.getbasetemp()
    folder = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    return folder


@pytest.fixture(scope="session")
def data(common):
    """Without slots or normalising, so that each of its words is one token."""
    from optimized_transformer.data.prepare import prepare_corpus

    with FileLock(common / "data.lock"):
        return prepare_corpus(toys.corpus(), common / "data", toys.PLAIN)


@pytest.fixture(scope="session")
def run(common, data):
    """The paper's model, trained until it translates the toy language. Do not change it."""
    from optimized_transformer.store.files import read_arrays, write_arrays
    from optimized_transformer.store.runs import Run

    with FileLock(common / "run.lock"):
        if not Run.exists(common / "run"):
            run = toys.train(data, common / "run", steps=500, validate_every=100, profile_step=30)
            # Dev BLEU is 100 early, at a step that depends on the processor, and a tie keeps those
            # weights. Only the last ones are sure of every short sentence.
            last = read_arrays(run.checkpoint_path(500))
            write_arrays(run.weights_path, {name: last[name] for name in run.weights()})
    return Run.open(common / "run")


@pytest.fixture(scope="session")
def slot_data(common):
    from optimized_transformer.data.prepare import prepare_corpus

    with FileLock(common / "slot-data.lock"):
        return prepare_corpus(toys.owners(), common / "slot-data", toys.CHARACTERS)


@pytest.fixture(scope="session")
def slot_run(common, slot_data):
    """The paper's model with slots, on a toy language of owners and things. Do not change it."""
    from optimized_transformer.store.runs import Run

    with FileLock(common / "slot-run.lock"):
        if not Run.exists(common / "slot-run"):
            # Dev BLEU is 100 long before the slots are learnt, and a tie keeps the earlier weights.
            budget = {"steps": 1200, "validate_every": 1200}
            toys.train(slot_data, common / "slot-run", changes={"model.norm": "pre"}, **budget)
    return Run.open(common / "slot-run")


@pytest.fixture
def run_copy(run, tmp_path):
    return shutil.copytree(run.folder, tmp_path / "copy")


@pytest.fixture(scope="session")
def translator(run):
    from optimized_transformer import Translator

    return Translator.load(run.folder)


@pytest.fixture
def file(tmp_path):
    def write(content, name="text"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def refused(capsys, monkeypatch):
    """Runs a command that must fail with one line, and returns that line."""
    import optimized_transformer.cli.commands  # noqa: F401
    from optimized_transformer import cli

    monkeypatch.setattr(cli, "configure_process", lambda: None)
    monkeypatch.setattr(cli.arguments, "configure_logging", lambda _: None)
    monkeypatch.setattr(cli.commands.api, "messages_shown", lambda _: contextlib.nullcontext())

    def call(*arguments):
        try:
            status = cli.main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        out, error = capsys.readouterr()
        assert status and not out and error.startswith("error: ") and error.count("\n") == 1
        return error

    return call
