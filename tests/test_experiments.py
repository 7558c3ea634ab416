import csv
import hashlib
import http.server
import io
import json
import shutil
import subprocess
import sys
import tarfile
import threading
import tomllib
import zipfile

import pytest
import toys

from experiments import wmt17
from experiments.benchmarks import peers
from experiments.code_digest import PACKAGE, code_digest
from experiments.downloads import download
from experiments.jobs import Job, measure_search, write_json
from experiments.results import Results
from experiments.sparsity import sparsity_parts
from experiments.systems import REPRODUCED, SYSTEMS
from experiments.tables import Table
from experiments.tuning import read_trials
from optimized_transformer.errors import UserError
from optimized_transformer.evaluation import scoring
from optimized_transformer.text.lines import read_lines


@pytest.fixture
def server():
    """Serves `files` on loopback, with ranges; `cut` drops the connection after so many bytes."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path[1:] not in site.files:
                return self.send_error(404)
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            site.starts.append(start)
            body = site.files[self.path[1:]][start:]
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return self.wfile.write(body[: site.cut])

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as site:
        site.files, site.starts, site.cut = {}, [], None
        site.url = f"http://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever).start()
        yield site
        site.shutdown()


def checksum(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def test_a_truncated_download_is_not_kept_and_goes_on(server, tmp_path):
    content = server.files["a"] = bytes(range(256)) * 40
    server.cut = 1000
    with pytest.raises(UserError, match="checksum"):
        download(f"{server.url}/a", tmp_path / "a", checksum(content))
    assert not (tmp_path / "a").exists()
    server.cut = None
    download(f"{server.url}/a", tmp_path / "a", checksum(content))
    assert (tmp_path / "a").read_bytes() == content and server.starts == [0, 1000]
    with pytest.raises(UserError, match="checksum"):
        download(f"{server.url}/a", tmp_path / "b", checksum(b"other"))
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_sgm_with_a_bare_ampersand(tmp_path):
    (tmp_path / "a.sgm").write_text('<doc>\n<seg id="1">R&D < 5 &amp; up</seg>\n</doc>\n')
    assert wmt17.read_sgm(tmp_path / "a.sgm") == ["R&D < 5 &amp; up"]


@toys.needs_shared
@pytest.mark.parametrize(("role", "language"), [("src", "zh"), ("ref", "en")])
def test_the_real_sgm_test_set_equals_its_plain_text(role, language):
    wmt = toys.SHARED / "wmt"
    segments = wmt17.read_sgm(wmt / f"sgm/newstest2017-zhen-{role}.{language}.sgm")
    assert segments == list(read_lines(wmt / f"newstest2017.{language}"))


@pytest.fixture
def small_wmt(server, tmp_path):
    """Every archive of the real manifest, with its real member names and toy text."""
    manifest = wmt17.MANIFEST.read_text()
    for number, archive in enumerate(tomllib.loads(manifest)["archive"]):
        members = {"../escape": b"x"}
        for index, names in enumerate(
            [*archive.get("train", []), *archive.get("sets", {}).values()]
        ):
            for side, name in enumerate(names):
                form = '<seg id="1">{}</seg>\n' if name.endswith(".sgm") else "{}\n"
                rows = toys.pairs(40, 100 * number + index)
                members[name] = "".join(form.format(row[side]) for row in rows).encode()
        packed = io.BytesIO()
        zipped = archive["file"].endswith(".zip")
        with (
            zipfile.ZipFile(packed, "w")
            if zipped
            else tarfile.open(fileobj=packed, mode="w:gz") as file
        ):
            for name, content in members.items():
                info = tarfile.TarInfo(name)
                info.size = len(content)
                file.writestr(name, content) if zipped else file.addfile(info, io.BytesIO(content))
        server.files[archive["file"]] = packed.getvalue()
        manifest = manifest.replace(archive["url"], f"{server.url}/{archive['file']}")
        manifest = manifest.replace(archive["checksum"], checksum(packed.getvalue()))
    assert "https:" not in manifest and manifest.count("http:") == manifest.count(server.url)
    (tmp_path / "wmt17.toml").write_text(manifest)
    return tmp_path / "wmt17.toml"


def test_wmt17_names_all_that_is_missing_and_uses_what_is_there(small_wmt, server, tmp_path):
    absent = {name: server.files.pop(name) for name in ("neu2017.zip", "wmt18-test.tgz")}
    with pytest.raises(UserError, match=r"neu2017.zip .*404.*wmt18-test.tgz"):
        wmt17.corpus(small_wmt, tmp_path / "archives", offline=False)
    for name, content in absent.items():
        (tmp_path / "archives" / name).write_bytes(content)
    corpus = wmt17.corpus(small_wmt, tmp_path / "archives", offline=True)
    sources = [source for source, _ in corpus.train]
    assert len(sources) == 28 * 40 and sum(" " not in source for source in sources) == 21 * 40
    assert list(corpus.dev) == toys.pairs(40, 800)
    assert sorted(corpus.tests) == ["newstest2017", "newstest2018"]
    assert not list(tmp_path.rglob("escape"))


def test_desegmenting_keeps_the_spaces_of_foreign_words():
    assert wmt17.desegment("他 在  New York 住 了 3 年 。") == "他在New York住了3年。"


@pytest.mark.parametrize(
    ("file", "addition", "affected"),
    [
        ("models/rnn.py", "X = 1", ["rnn"]),
        ("layers/attention.py", "X = 1", ["transformer"]),
        ("layers/recurrent.py", "X = 1", ["transformer", "rnn"]),
        ("training/objective.py", "X = 1", ["transformer", "rnn", "convs2s"]),
        ("translation/search.py", "X = 1", ["transformer", "rnn", "convs2s"]),
        ("models/rnn.py", '# A comment.\n"""A docstring."""', []),
        ("interchange/saved_model.py", "X = 1", []),
        ("evaluation/plots.py", "X = 1", []),
    ],
)
def test_a_change_to_the_code_retrains_the_runs_that_it_affects(tmp_path, file, addition, affected):
    copy = shutil.copytree(
        PACKAGE, tmp_path / "copy", ignore=shutil.ignore_patterns("*.tsv", "*.pyc")
    )
    (copy / file).write_text(f"{(copy / file).read_text('utf-8')}\n{addition}\n", "utf-8")
    names = ["transformer", "rnn", "convs2s"]
    assert [
        name for name in names if code_digest(name, package=copy) != code_digest(name)
    ] == affected


def test_a_job_is_named_by_the_users_code_too(data, file, tmp_path):
    def folder(code, changes):
        settings = toys.settings("transformer", changes)
        return Job(
            system="mine",
            data=data.folder,
            work=tmp_path,
            settings=settings,
            modules=[file(code, "mine.py")],
        ).folder

    own = {"model.source_positions": "Mine"}
    assert folder("X = 1", own) == folder("X = 1  # One.", own) != folder("X = 2", own)
    assert folder("X = 1", {}) == folder("X = 2", {})


def test_stored_beams_are_scored_with_the_reports_tokeniser(data, run, tmp_path):
    job = Job(system="optimized", data=data.folder, work=tmp_path, settings=run.info.settings)
    shutil.copytree(run.folder, job.folder)
    measure_search(job)
    record = json.loads(job.result("search").read_bytes())
    for beam in record["beams"]:
        beam["translations"] = [line.replace(".", " .") for line in beam["translations"]]
    write_json(job.result("search"), record)

    def bleu(tokenize):
        results = Results(data, {"optimized": [job.folder]}, tokenize)
        return float(sparsity_parts(results, tmp_path)[1].rows[0]["beam 5"])

    assert bleu(None) > 90 and bleu("none") < 80


def test_a_peer_gets_none_of_our_tuning(monkeypatch):
    def run(command, env, **_):
        return subprocess.CompletedProcess(command, 0, json.dumps(env))

    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")
    monkeypatch.setattr(subprocess, "run", run)
    variables = peers.call("addons", "peers.addons", "train")
    assert [name for name in variables if name.startswith(("TF_", "XLA_"))] == [
        "TF_CPP_MIN_LOG_LEVEL"
    ]
    assert "PATH" in variables


def test_tables_keep_text_as_text(tmp_path):
    table = Table("t", "50% <b>", [{"a|b": "=1+1", "c_d": "+0.50"}])
    table.write(tmp_path)
    assert (tmp_path / "t.csv").read_text() == "a|b,c_d\n'=1+1,+0.50\n"
    assert r"a\textbar{}b & c\_d" in (tmp_path / "t.tex").read_text()
    assert r"| a\|b | c\_d |" in table.markdown() and "<b>" not in table.markdown()


@pytest.mark.slow
def test_all_of_reproduce_and_the_length_study_at_toy_size(small_wmt, tmp_path):
    longer = (" ".join(toys.WORDS) + "。", " ".join(toys.ENGLISH) + ".")
    extra = toys.write_pairs(tmp_path, "cwmt", [*toys.pairs(20, 9), longer])
    options = ["--scale", "wmt17", "--manifest", small_wmt, "--root", tmp_path, "--size", "tiny"]
    options += ["--test", "cwmt2018", *extra, *toys.set_flags(toys.SMALL | {"training.steps": 150})]
    options += ["--set", "data.normalize=false"]  # Without spaces, BPE would merge the toy's words.
    options += ["--set", "data.slots=false"]

    def experiment(name, *more):
        command = [sys.executable, "-m", f"experiments.{name}", *options, *more]
        result = subprocess.run(command, cwd=toys.ROOT, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stderr

    narrow = ["--set", "model.embedding_width=32"]
    assert "8 runs are left" in experiment("reproduce", *narrow)
    folder = tmp_path / "runs/reports/wmt17"
    with (folder / "figure1.csv").open(encoding="utf-8") as file:
        rows = {row["system"].lstrip("'"): row for row in csv.DictReader(file)}
    assert list(rows) == [SYSTEMS[name].label for name in REPRODUCED]
    stored = list(read_lines(folder / "outputs/optimized-seed1/cwmt2018.txt"))
    bleu = scoring.score(stored, [list(read_lines(extra[1]))], "en")["bleu"]
    assert bleu > 0 and rows["Optimized (both)"]["measured cwmt2018"] == f"{bleu:.2f}"
    for name in (
        "figure1.png",
        "learning_curves.png",
        "table2.tex",
        "table3.csv",
        "generations.csv",
    ):
        assert (folder / name).stat().st_size

    assert "none: one seed" in (folder / "claims.csv").read_text()
    assert not (tmp_path / "experiments").exists()

    shutil.rmtree(tmp_path / "runs/experiments")  # The stored outputs alone spare a run.
    assert "1 runs are left" in experiment("reproduce", "--systems", "optimized", "--seeds", "2")
    assert "±" in (folder / "figure1.csv").read_text("utf-8")
    experiment("ablations", "--only", "length", "--short", "8")
    assert "9 to 12" in (folder.with_name("wmt17-length") / "length.csv").read_text()


@pytest.mark.slow
def test_tuned_settings_budgets_and_beams_reach_the_report(tmp_path):
    options = [
        "--scale",
        "custom",
        "--root",
        tmp_path,
        "--source-lang",
        "zh",
        "--target-lang",
        "en",
    ]
    source, target = toys.write_pairs(tmp_path, "train", toys.pairs(600))
    options += ["--source", source, "--target", target, "--systems", "sparsemax"]
    options += ["--test", "test", *toys.write_pairs(tmp_path, "test", toys.pairs(20, 9))]
    changes = toys.SMALL | {"training.steps": 60, "data.normalize": False, "data.slots": False}
    del changes["training.learning_rate"]

    def make(name, *more):
        command = [sys.executable, "-m", f"experiments.{name}", *options, *more]
        subprocess.run([*command, *toys.set_flags(changes)], cwd=toys.ROOT, check=True)

    make("tune")
    make("reproduce", "--shorter", "30", "--beams")

    def table(name):
        with (tmp_path / f"runs/reports/custom/{name}.csv").open(encoding="utf-8") as file:
            return list(csv.DictReader(file))

    recipe = tmp_path / "experiments/recipes/custom-tiny-tuned.toml"
    trials = read_trials(recipe)["sparsemax"]
    assert len({(trial.rate, trial.dropout) for trial in trials}) == 5
    (used,) = table("tuning")
    assert (float(used["peak rate"]), float(used["dropout"])) == max(trials)[1:3]
    assert [row["steps"] for row in table("budgets")] == ["30", "60"]
    assert len(list(tmp_path.glob("runs/experiments/custom/*/run.json"))) == 5 + 1
    assert 0 < float(table("supports")[0]["source attended to"].rstrip("%")) <= 100
    assert float(table("beams")[1]["beam 100"]) > 0

    shutil.rmtree(tmp_path / "runs")
    make("tune")
    assert read_trials(recipe)["sparsemax"] == trials and not list(tmp_path.rglob("run.json"))
