import gzip
import random

import pytest
import toys

from optimized_transformer import scoring
from optimized_transformer.data.corpus import read_json_lines, read_tsv, read_two_files
from optimized_transformer.errors import UserError
from optimized_transformer.text.alignment import Link, insert_placeholders
from optimized_transformer.text.lines import read_lines
from optimized_transformer.text.markup import escape_markdown
from optimized_transformer.text.segments import PLACEHOLDER, segments
from optimized_transformer.text.vocabulary import train_vocabulary


@pytest.fixture
def file(tmp_path):
    def write(content, name="text"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize("inner", ["\r", "\u2028", "\x85", "\f"])
@pytest.mark.parametrize("form", ["{}\n{}\n", "\ufeff{}\r\n{}\r\n", "{}\n{}", "{}\n{}\n\n\n"])
def test_c1_only_lf_ends_a_line(file, inner, form):
    pairs = read_two_files(file(form.format(f"甲{inner}乙", "丙"), "zh"), file("A B\nC\n", "en"))
    assert list(pairs) == [(f"甲{inner}乙", "A B"), ("丙", "C")]


@pytest.mark.parametrize(("encoding", "line"), [("gb18030", 2), ("utf-16", 1), ("utf-16-le", 1)])
def test_c8_another_encoding_is_named_and_then_read(file, encoding, line):
    path = file("ok\n你好\n".encode(encoding), "我的 语料.txt")
    with pytest.raises(UserError, match=f"我的 语料.txt, line {line}: .*--encoding"):
        list(read_lines(path))
    assert list(read_lines(path, encoding)) == ["ok", "你好"]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("a\n" + "x" * 1_000_001, "long", "line 2 is longer than the limit"),
        ("a\rb\rc\r", "mac", "CR alone"),
        (gzip.compress(b"a\n" * 9999)[:-12], "cut.gz", "damaged gzip"),
    ],
    ids=["long", "cr", "gzip"],
)
def test_unreadable_files(file, content, name, message):
    with pytest.raises(UserError, match=message):
        list(read_lines(file(content, name)))


@pytest.mark.parametrize(
    ("reader", "content"),
    [
        (read_tsv, '你好\tSay "hi".\t#1\n\n'),
        (read_tsv, 'id\tEN\tzh\n1\t"Say ""hi""."\t你好\n'),
        (read_json_lines, '{"zh": "你好", "en": "Say \\"hi\\"."}\n'),
        (read_json_lines, '\n{"translation": {"source": "你好", "target": "Say\\n\\"hi\\"."}}'),
    ],
)
def test_tsv_and_json_lines_plain_or_gzip(file, reader, content):
    for path in (file(content), file(gzip.compress(content.encode()), "text.gz")):
        assert list(reader(path, "utf-8", "zh", "en")) == [("你好", 'Say "hi".')]


@pytest.mark.parametrize(
    ("reader", "content"),
    [
        (read_tsv, "甲\ta\n乙\n"),
        (read_tsv, "甲\ta\n乙\t丙\tb\n"),
        (read_json_lines, "\n{oops\n"),
        (read_json_lines, '\n{"zh": 1, "en": "a"}\n'),
    ],
)
def test_a_bad_record_names_its_line(file, reader, content):
    with pytest.raises(UserError, match="text, line 2"):
        list(reader(file(content), "utf-8", "zh", "en"))


@pytest.mark.parametrize(
    "text", ["他说：“你好，世界！”（２０１７年）……１０²", "𠮷野家的饕餮🙂", "a </s> b <pad>"]
)
def test_c4_c5_any_text_round_trips(data, text):
    vocabulary = data.languages.target
    (ids,) = vocabulary.encode([text])
    assert vocabulary.decode(ids) == text
    assert min(ids[:-1]) > 3 and ids[-1] == vocabulary.symbols.end


def test_c6_vocabulary_sizes(caplog):
    sentences = [target for _, target in toys.pairs(200)]
    with caplog.at_level("INFO"):
        assert train_vocabulary(sentences, 32000, False, "target").symbols.size < 1000
    assert "shrinks from 32000" in caplog.text
    with pytest.raises(UserError, match="needs at least 276"):
        train_vocabulary(sentences, 10, False, "target")
    assert train_vocabulary(sentences, 276, False, "target").symbols.size == 276


def test_lowercasing_is_inside_the_vocabulary():
    vocabulary = train_vocabulary(["Élan Vital"] * 9, 300, True, "source")
    assert vocabulary.decode(vocabulary.encode(["ÉLAN １０²"])[0]) == "élan １０²"


def test_d9_generated_line_breaks_and_bad_bytes(data):
    a, newline, stray = (4 + byte for byte in b"a\n\xff")
    assert data.languages.target.decode([a, newline, a, stray]) == "a a\ufffd"


def split(line, language="zh", limit=50):
    return list(segments(line, language, len, limit))


def test_d6_sentences():
    chinese = ["他说：“走吧。”", "我们出发了！", "票价是3.5元吗？"]
    assert [s.text for s in split("".join(chinese))] == chinese
    english = ["Dr. Li paid $3.50.", "She left."]
    assert [s.text for s in split(" ".join(english), "en")] == english
    assert len(split("".join(chinese), None)) == 1


def test_segments_lose_nothing_and_never_cut_a_placeholder():
    generator = random.Random(0)
    atoms = [
        "好",
        "好" * 70,
        "。",
        "“",
        " ",
        "Hi. ",
        "🙂",
        "{name}",
        "<b>",
        "</b>",
        "%s",
        "，",
        "\t",
    ]
    atoms += ["<a href='x. Y'>", " https://a.example/b?c=1.D ", " me@a.example "]
    for size in [3, 30, 300] * 10 + [5000]:
        line = "".join(generator.choices(atoms, k=size))
        parts = split(line)
        assert "".join("".join(p.text for p in parts).split()) == "".join(line.split())
        assert [text for p in parts for _, text in p.placeholders] == PLACEHOLDER.findall(line)
        assert all(line[p.start :].startswith(p.text) and len(p.plain.strip()) <= 50 for p in parts)


def test_ordinary_text_holds_no_placeholder():
    assert not PLACEHOLDER.findall("Up 5% since May, 100%sure, a < b > c, R&D; 增长50%的人")


def test_placeholders_follow_the_alignment():
    (segment,) = split("打开<b>文件</b>{n}")
    links = [Link(0, 2, 0, 4), Link(5, 7, 5, 8), Link(5, 7, 9, 13)]
    text, moved = insert_placeholders(segment, "Open the file", links, " ")
    assert text == "Open <b>the file</b>{n}"
    assert [text[k.target_start : k.target_end] for k in moved] == ["Open", "the", "file"]


@pytest.mark.parametrize("language", ["zh", "zh-TW", "cmn", "ja"])
def test_c7_the_tokeniser_follows_the_language(language):
    pair = ["我今天去学校上课"], [["我今天去学校学习"]]
    assert scoring.score(*pair, language)["bleu"] == pytest.approx(68.04, abs=0.01)
    assert scoring.score(*pair, "en")["bleu"] == 0


@toys.needs_shared
def test_c11_a_published_score():
    wmt = toys.SHARED / "wmt"
    hypotheses = list(read_lines(wmt / "outputs/newstest2018.UMD.5681.zh-en"))
    scores = scoring.score(hypotheses, [list(read_lines(wmt / "newstest2018.en"))], "en")
    assert round(scores["bleu"], 2) == 24.41


def test_bleu_is_cased_and_worked_by_hand():
    scores = scoring.score(["A b c d e."], [["a b c d e."]], "en")
    assert scores["bleu"] == pytest.approx(100 * (5 / 6 * 4 / 5 * 3 / 4 * 2 / 3) ** 0.25)
    assert scores["bleu_lowercase"] == pytest.approx(100)


def test_markdown_stays_text():
    assert escape_markdown("<img> [a](b) *c*|\nd") == r"&lt;img&gt; \[a\](b) \*c\*\| d"


@pytest.mark.parametrize(
    "text",
    [
        '"甲"\t"A"\n"乙"\t"Say ""B"""\n',
        'My corpus\n\nen\tzh\nA\t甲\n"Say ""B"""\t乙\n',
        '"zh"\t"en"\n"甲"\t"A"\n"乙"\t"Say ""B"""\n',
    ],
)
def test_a_spreadsheets_quoting_and_title_change_nothing(text, tmp_path):
    (tmp_path / "a.tsv").write_text(text, "utf-8")
    pairs = list(read_tsv(tmp_path / "a.tsv", "utf-8", "zh", "en"))
    assert pairs == [("甲", "A"), ("乙", 'Say "B"')]


def test_quoted_speech_keeps_its_marks(tmp_path):
    (tmp_path / "a.tsv").write_text('"甲"\t"A"\n乙\tB\n', "utf-8")
    assert next(iter(read_tsv(tmp_path / "a.tsv", "utf-8", "zh", "en"))) == ('"甲"', '"A"')
