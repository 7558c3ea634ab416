"""The manual's longer examples run, and its links and file names lead somewhere."""

import re
import shlex

import pytest
import toys

from optimized_transformer.store.runs import Run
from optimized_transformer.text.lines import read_lines

PAGES = [toys.ROOT / "README.md", *sorted(toys.ROOT.glob("docs/*.md"))]


def run_examples(page):
    blocks = re.findall(r"```python\n(.*?)```", (toys.ROOT / page).read_text("utf-8"), re.DOTALL)
    exec("\n".join(blocks), names := {})
    return names


@pytest.mark.slow
def test_the_walk_shows_what_it_says():
    assert run_examples("docs/walk.md")["plain"] > 0.95


@pytest.mark.slow
def test_the_python_page_prepares_trains_and_exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples("docs/python.md")["run"].progress().step == 100
    assert (tmp_path / "exported/1/saved_model.pb").exists()


@pytest.mark.slow
def test_back_translation_and_distillation_run_as_the_manual_has_them(tmp_path):
    def run(line):
        words = shlex.split(line.replace("\\\n", " ").removeprefix("optimized-transformer"))
        small = toys.set_flags(toys.SMALL | {"training.steps": 500, "model.dropout": 0})
        toys.cli(*words, *(small if words[0] == "train" else []), cwd=tmp_path)

    for name, rows in {"train": (2000, 0), "dev": (30, 1), "more": (300, 2)}.items():
        toys.write_pairs(tmp_path, name, toys.pairs(*rows))
    (tmp_path / "more.zh").unlink()
    for source, target, data, out in (("zh", "en", "my-data", "mine"), ("en", "zh", "d", "en-zh")):
        sides = f"--source train.{source} --target train.{target} --source-lang {source}"
        plain = "--set normalize=false --set slots=false"
        run(f"prepare {sides} --target-lang {target} {plain} --out {data}")
        run(f"train --data {data} --preset best --out runs/{out}")
    page = (toys.ROOT / "docs/training.md").read_text("utf-8")
    section = page.partition("## Back-translation")[2].partition("\n## ")[0]
    for line in re.findall(r"optimized-transformer (?:.*\\\n)*.*", section):
        run(line)
    assert len(list(read_lines(tmp_path / "more.zh"))) == 300
    assert min(Run.open(tmp_path / "runs/back").progress().best.bleu_by_corpus.values()) > 70
    assert Run.open(tmp_path / "runs/student").progress().best.bleu > 70


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text("utf-8"))
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_map_names_files_that_exist():
    names = re.findall(r"`([\w/]+\.py)`", (toys.ROOT / "docs/code.md").read_text("utf-8"))
    package = toys.ROOT / "optimized_transformer"
    assert names and not [name for name in names if not any(package.rglob(name))]
