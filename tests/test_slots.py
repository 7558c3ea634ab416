"""Normalising, teaching and slots, from `prepare` to the SavedModel."""

import json
import unicodedata

import numpy as np
import pytest
import toys
from echo import languages
from test_export import serve

import optimized_transformer as ot
from optimized_transformer.config import DecodingSettings
from optimized_transformer.data.corpus import from_files
from optimized_transformer.data.prepare import prepare_corpus
from optimized_transformer.models import build_model
from optimized_transformer.translation.batching import Engine

LINES = {
    "{a}比{b}高。": "{a} is taller than {b}.",
    "Kevin有37个猫。": "Kevin has 37 cats.",
    "  - 汤姆有3万个狗": "  - Tom has 30,000 dogs.",
    "<p>玛丽给本买<b>猫</b>。</p>": "<p>Mary buys the <b>cat</b> for Ben.</p>",
    "“湯姆 喜歡 貓。安看熊猫。”😀": "“Tom likes the cat. Ann sees pandas.”😀",
    "42": "42",
}


@pytest.mark.parametrize(
    ("language", "clean", "others"),
    [
        ("zh", "请关闭电脑。", ["請關閉電腦。", "请 关闭\u3000电脑 。", "请\u200b关闭\xa0电脑。"]),
        ("zh", "“有12个New York”", ['"有 １２ 个 New York"', "「有12个New\xa0York」"]),
        ("de", "Wie geht's, Müller?", [unicodedata.normalize("NFD", "Wie geht’s, Mül\xadler?")]),
    ],
)
def test_ways_to_type_a_source_give_the_same_ids(language, clean, others):
    first, *rest = languages(language, "en").source.encode([clean, *others])
    assert rest == [first] * len(others)


def test_normalising_changes_no_value_and_no_target(slot_data):
    source, target = slot_data.languages.source, slot_data.languages.target
    assert len({*map(tuple, source.encode(["10²", "102", "1 2", "12"]))}) == 4
    text = "他說：“你好！”（２０１７年）……１０²"
    assert target.decode(target.encode([text])[0]) == text


def test_prepare_adds_lessons_and_splits_digits(file, tmp_path):
    rows = [(f"Tom has {n} cats.", f"Tom hat {n} Katzen.") for n in range(100, 400)]
    tsv = file("".join(f"{a}\t{b}\n" for a, b in rows))
    options = {"tsv": tsv, "source_lang": "en", "target_lang": "de"}
    data = ot.prepare(**options, out=tmp_path / "a", settings={"joint_vocabulary": True})
    assert data.manifest.added.keys() == {"slots", "tags", "no_final_mark"}
    assert data.length_counts().sum() == data.manifest.kept + sum(data.manifest.added.values())
    source, target = data.languages.source, data.languages.target
    assert data.languages.has_joint_vocabulary()
    assert source.encode(["’"]) == source.encode(["'"]) != target.encode(["’"])
    assert target.pieces(target.encode(["123"])[0])[-4:-1] == ["1", "2", "3"]

    literal = toys.ROOT / "experiments/recipes/paper-literal.toml"
    plain = ot.prepare(**options, out=tmp_path / "b", config=literal)
    assert not plain.manifest.added and not plain.languages.target.symbols.slots
    assert plain.languages.source.normalized("’") == "’"


@pytest.mark.parametrize(
    ("code", "expected"),
    [("zh", "这本书很贵。"), ("zh-Hant", "這本書很貴。"), ("zh-CN", "这本书很贵。")],
)
def test_a_chinese_target_keeps_to_one_script(code, expected, file, tmp_path, caplog):
    tsv = file("We study.\t我们学习。\nThey study.\t他们学习。\nThe queen reads.\t皇后讀書。\n")
    dev = {"dev_source": file("a\nb", "a"), "dev_target": file("这本书很贵。\n這本書很貴。", "b")}
    with caplog.at_level("INFO"):
        corpus = from_files(tsv=tsv, source_lang="en", target_lang=code, **dev)
        data = prepare_corpus(corpus, tmp_path / "d")
    assert data.read_set("dev")[1] == [expected] * 2
    assert "2 are Simplified and 1 Traditional" in caplog.text
    characters = set("".join(data.languages.target.all_pieces()))
    assert characters & set("们們读讀后後") == set("們讀后" if code == "zh-Hant" else "们读后")


@pytest.mark.parametrize("preset", ["optimized", "transformer", "rnnsearch", "convs2s", "rnn"])
def test_any_model_writes_each_slot_as_often_as_the_source_has_it(preset, slot_data):
    source, target = slot_data.languages.source.symbols, slot_data.languages.target.symbols
    model = build_model(toys.settings(preset, {"model.output_bias": True}).model, source, target)
    # An untrained model that longs to end, and after that to write slots.
    (bias,) = (w for w in model.weights if w.shape == (target.size,))
    bias.assign(
        np.float32([0, 0, 60, 0, *[30] * target.slots] + [0] * (target.size - 4 - target.slots))
    )
    sources = [[4, 20, 2], [5, 8, 5, 10, 2], [20, 2]]
    for ids, found in zip(
        sources, Engine([model]).search(sources, DecodingSettings(), 3), strict=True
    ):
        assert found and found[0].ids[-1] == target.end
        for one in found:
            assert sorted(i for i in one.ids if 4 <= i <= 10) == sorted(
                i for i in ids if 4 <= i <= 10
            )


def test_every_interface_builds_the_sentence_around_its_slots(slot_run, file, tmp_path):
    glossary = file("熊猫\tpandas\n", "terms.tsv")
    expected = list(LINES.values())
    translator = ot.Translator.load(slot_run, glossary=glossary)
    assert translator.translate(list(LINES)) == expected
    options = ["--model", slot_run.folder, "--glossary", glossary]
    result = toys.cli("translate", *options, "--format", "jsonl", text="\n".join(LINES))
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(r["translation"], r["flags"]) for r in records] == [(text, []) for text in expected]
    source, text = records[1]["source"], records[1]["translation"]
    words = [(source[a:b], text[c:d]) for a, b, c, d in records[1]["alignment"]]
    assert [word for _, word in words] == ["Kevin", "has", "37", "cats", "."]
    assert {word for word, _ in words} <= {"Kevin", "有", "37", "个", "猫", "。"}
    toys.cli("export", *options, "--out", tmp_path / "out")
    texts, outputs = serve(tmp_path / "out/1")(list(LINES))
    assert texts == expected and not outputs["placeholders_inserted"].numpy().any()


def test_plain_output_ends_with_the_flagged_lines(run):
    result = toys.cli(
        "translate", "--model", run.folder, text="一 二。\n一 {a} 二。\n三 四。\n五 77。"
    )
    assert "{a}" in result.stdout and "77" in result.stdout
    last = result.stderr.splitlines()[-1]
    assert "2 of 4 lines are flagged" in last and last.endswith("guess: 2, 4")
