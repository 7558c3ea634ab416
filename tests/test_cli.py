import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import toys

from optimized_transformer.cli.compile_cache import hardware_key


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "optimized_transformer", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--preset" in result.stdout
    assert not any(name in result.stderr for name in ("tensorflow", "keras", "numpy", "pydantic"))


def test_uneven_files_name_both_counts(tmp_path, refused):
    longer, shorter = tmp_path / "a.txt", tmp_path / "b.txt"
    longer.write_text("甲\n" * 100), shorter.write_text("y\n" * 99)
    languages = ["--source-lang", "zh", "--target-lang", "en"]
    for message in (
        refused(
            "prepare", "--source", longer, "--target", shorter, *languages, "--out", tmp_path / "d"
        ),
        refused("evaluate", "--hypotheses", longer, "--references", shorter, *languages[2:]),
    ):
        assert "a.txt has 100 lines" in message and "b.txt has 99 lines" in message


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("translate", "--model"),
        ("translate --model {tmp}/none", "not a run"),
        ("translate --model {run} --input {tmp}/none", "No such file"),
        ("translate --model {run} --beam-size 0", "beam_size"),
        ("translate --model {run} --n-best 6", "beam size"),
        ("translate --model {run} --input {tmp}/text --encoding nope", "unknown encoding"),
        ("translate --model {run} --input {tmp}/text --output {tmp}/./text", "overwrite the input"),
        ("translate --model {run} --input {tmp}/text --output {tmp}/no/out", "not a folder"),
        ("train --data {tmp} --out {tmp}/run", "not prepared data"),
        ("train --data {data} --out {tmp}", "not empty"),
        ("train --data {data} --out {tmp}/run --preset fast", "choose from"),
        ("train --data {data} --out {tmp}/run --config {tmp}/text", "TOML"),
        ("train --data {data} --out {tmp}/run --set model.heads=7", "do not divide"),
        ("train --data {data} --out {run} --init-from {run}", "untouched"),
        ("prepare --out {tmp}/d", "give training text"),
        ("prepare --corpus tatoeba --source-lang de --out {tmp}/d", "zh and en"),
        ("prepare --corpus tatoeba --out {tmp}", "not prepared data"),
        ("prepare --tsv {tmp}/text --source-lang zh --target-lang en --out {tmp}/d", "line 1"),
        ("prepare --tsv {tmp}/text --source-lang cn --target-lang en --out {tmp}/d", "'cn' is not"),
        ("prepare --corpus tatoeba --set dev_size=9 --out {tmp}/d", "no effect"),
        (
            "prepare --corpus tatoeba --vocabulary-from {run} --set lowercase=1 --out {tmp}/d",
            "no effect",
        ),
        ("train --data {data} --out {tmp}/run --import nowhere", "No module named 'nowhere'"),
        ("train --data {data} --out {tmp}/run --set model.source_positions=rope", "'bilstm'"),
        ("translate --flagfile {tmp}/none", "--flagfile"),
        ("translate --model {run} --verbosity loud", "--verbosity"),
        ("import-marian {tmp} --out {tmp}/run", "config.json"),
    ],
)
def test_a_mistake_gets_one_line_and_loses_nothing(command, expected, tmp_path, run, data, refused):
    (tmp_path / "text").write_text("precious\n")
    words = [
        word.format(tmp=tmp_path, run=run.folder, data=data.folder) for word in command.split()
    ]
    assert expected in refused(*words)
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"text": "precious\n"}


def test_evaluate_with_two_references_ter_and_a_baseline(tmp_path):
    lines = [target + " The end is here." for _, target in toys.pairs(40)]
    for name, rows in {"good": lines, "bad": lines[::-1], "other": ["zebra"] * 40}.items():
        (tmp_path / name).write_text("\n".join(rows))
    references = ["--references", tmp_path / "other", tmp_path / "good", "--target-lang", "en"]
    systems = ["--hypotheses", tmp_path / "good", "--baseline", tmp_path / "bad"]
    scores = json.loads(toys.cli("evaluate", *systems, *references, "--ter", "--json").stdout)
    assert (scores["bleu"], scores["chrf"], scores["ter"]) == pytest.approx((100, 100, 0))
    assert scores["paired"]["p_value"] < 0.01 and "nrefs:2" in scores["signatures"]["bleu"]


def test_evaluate_with_a_named_tokeniser(file, refused):
    files = ["--hypotheses", file("a b c d e f.\n", "a"), "--references", file("a b c d e f .\n")]
    for name, bleu in {"13a": 100, "none": 64.32}.items():
        scores = json.loads(toys.cli("evaluate", *files, "--tokenize", name, "--json").stdout)
        assert scores["bleu"] == pytest.approx(bleu, abs=0.01)
        assert f"tok:{name}" in scores["signatures"]["bleu"]
    assert "--target-lang or --tokenize" in refused("evaluate", *files)


def test_lines_are_answered_one_by_one_and_a_closed_pipe_is_quiet(run):
    command = [*toys.COMMAND, "translate", "--model", run.folder, "--format", "jsonl"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, encoding="utf-8", **pipes) as process:
        for line, expected in (("一 二。", "one two."), ("", ""), ("三 四。", "three four.")):
            print(line, file=process.stdin, flush=True)
            record = json.loads(process.stdout.readline())
            assert record["translation"] == expected and bool(record["alignment"]) == bool(line)
        process.stdout.close()
        print("五 六。", file=process.stdin, flush=True)
        assert (process.wait(60), process.stderr.read()) == (0, "")


def test_score_and_attention(run, tmp_path):
    source, target = toys.write_pairs(
        tmp_path, "pairs", [("一 二。", "one two."), ("一 二。", "six.")]
    )
    out = toys.cli("score", "--model", run.folder, "--source", source, "--target", target).stdout
    right, wrong = map(float, out.split())
    assert right > -1 > wrong
    toys.cli("attention", "--model", run.folder, "--text", "一 二。", "--out", tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_100_000_lines_take_the_memory_of_10_000(run, tmp_path):
    def peak_memory(count):
        sentences = [source for source, _ in toys.pairs(count)]
        lines = [(s, "", s + "一 二。", "🙂" + s)[i % 4] for i, s in enumerate(sentences)]
        (tmp_path / "in").write_text("\n".join(lines) + "\n", "utf-8")
        files = ["--input", tmp_path / "in", "--output", tmp_path / "out", "--beam-size", "1"]
        process = subprocess.Popen([*toys.COMMAND, "translate", "--model", run.folder, *files])
        _, status, usage = os.wait4(process.pid, 0)
        output = (tmp_path / "out").read_text("utf-8").split("\n")[:-1]
        assert status == 0 and [bool(line) for line in output] == [bool(line) for line in lines]
        return usage.ru_maxrss

    assert peak_memory(100_000) < 1.1 * peak_memory(10_000)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installed_outside_the_checkout(route, tmp_path):
    def call(*command, **options):
        return subprocess.run(
            command, check=True, stdout=subprocess.PIPE, encoding="utf-8", **options
        )

    pip, package = [sys.executable, "-m", "pip"], f"git+{toys.ROOT.as_uri()}"
    if route == "wheel":
        call("git", "clone", "-q", toys.ROOT, tmp_path / "clone")
        call(*pip, "wheel", "-q", "--no-deps", "-w", tmp_path, tmp_path / "clone")
        (package,) = tmp_path.glob("*.whl")
    call(*pip, "install", "-q", "--no-deps", "--target", tmp_path / "site", package)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    where = call(
        sys.executable, "-c", "import optimized_transformer as o; print(o.__file__)", **outside
    )
    assert where.stdout.startswith(str(tmp_path))
    program = tmp_path / "site/bin/optimized-transformer"
    call(program, "prepare", "--corpus", "tatoeba", "--out", "data", **outside)
    call(
        program,
        "train",
        "--data",
        "data",
        "--out",
        "run",
        "--steps",
        "9",
        *toys.set_flags(toys.SMALL),
        **outside,
    )
    assert (
        call(program, "translate", "--model", "run", input="你好\n\n", **outside).stdout.count("\n")
        == 2
    )
    call(program, "export", "--model", "run", "--out", "export", **outside)
    assert (tmp_path / "export/1/saved_model.pb").exists()


@pytest.fixture
def shell(run, tmp_path):
    """Runs a line of shell in `tmp_path`, where `translate` stands for the command."""

    def call(line, **variables):
        command = shlex.join([*toys.COMMAND, "translate", "--model", str(run.folder)])
        options = {"cwd": tmp_path, "env": os.environ | variables, "encoding": "utf-8"}
        return subprocess.run(
            ["bash", "-c", line.replace("translate", command)], capture_output=True, **options
        )

    return call


@pytest.mark.parametrize(
    "redirection", ["--output a.txt < a.txt", "--input a.txt >> a.txt", "< a.txt >> a.txt"]
)
def test_a_redirected_input_is_not_overwritten(shell, file, redirection):
    path = file("一 二。\n", "a.txt")
    result = shell(f"translate {redirection}")
    assert result.returncode == 1 and "overwrite the input" in result.stderr
    assert path.read_text("utf-8") == "一 二。\n"


@pytest.mark.parametrize("output", ["/dev/stdout >> log", "/dev/fd/5 5>> log"])
def test_a_log_behind_a_device_name_is_added_to(shell, file, output):
    log = file("earlier\n", "log")
    shell(f"echo 一 二。 | translate --output {output}")
    assert log.read_text() == "earlier\none two.\n"


def test_a_private_output_stays_private_and_a_home_is_not_needed(shell, file):
    (out := file("old\n", "out")).chmod(0o600)
    result = shell("unset XDG_CACHE_HOME; echo 一 二。 | translate --output out", HOME="/dev/null")
    assert (result.stderr, out.read_text(), out.stat().st_mode & 0o777) == ("", "one two.\n", 0o600)


COMPILING = """
from optimized_transformer.cli.process import configure_process
configure_process()
import tensorflow as tf
print(tf.function(tf.square, jit_compile=True)(tf.constant(3.0)).numpy())
"""


def test_a_damaged_compile_cache_is_replaced_and_a_sound_one_is_used(tmp_path):
    def entries():
        variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        result = subprocess.run(
            [sys.executable, "-c", COMPILING], env=variables, capture_output=True, text=True
        )
        assert (result.stdout, result.stderr) == ("9.0\n", "")
        return {path: path.stat() for path in tmp_path.glob("cache/optimized_transformer/xla/*/*")}

    ((path, first),) = entries().items()
    assert entries()[path].st_mtime_ns == first.st_mtime_ns
    os.truncate(path, first.st_size // 2)
    assert [status.st_size > 0.9 * first.st_size for status in entries().values()] == [True]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_another_processor_gets_another_compile_cache(monkeypatch):
    own, read_text = hardware_key(), Path.read_text
    assert hardware_key() == own

    def one_more_feature(path, **options):
        return re.sub(r"(?m)^(flags|Features).*", r"\g<0> new", read_text(path, **options))

    monkeypatch.setattr(Path, "read_text", one_more_feature)
    assert hardware_key() != own


@pytest.mark.parametrize(
    ("language", "message"),
    [("cn", "not a language"), ("en-zh", "not a language"), ("en", "not written as")],
)
def test_a_language_that_would_misscore_chinese_is_refused(file, refused, language, message):
    path = file("我今天去学校上课\n")
    assert message in refused(
        "evaluate", "--hypotheses", path, "--references", path, "--target-lang", language
    )


def test_options_come_from_a_flag_file_and_verbosity_chooses_the_messages(file, tmp_path):
    pairs = file("".join(f"{source}\t{target}\n" for source, target in toys.pairs(50)), "a b.tsv")
    flags = file(f"# Mine\n--tsv={pairs}\n--source-lang=zh\n--target-lang=en\n", "flags")
    command = ["prepare", f"--flagfile={flags}", "--out", tmp_path / "data"]
    usual = toys.cli(*command)
    assert usual.stdout.startswith("Kept ")
    assert f"zh from column 1: {toys.pairs(1)[0][0]!r}\n  en from column 2: " in usual.stderr
    assert toys.cli(*command, "--verbosity=-1").stderr == ""
    assert re.search(
        r"(?m)^I\d{4} .* prepare.py:\d+\] ", toys.cli(*command, "--verbosity", "debug").stderr
    )
