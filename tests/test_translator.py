import random

import numpy as np
import pytest
import tensorflow as tf
import toys

from optimized_transformer import Translator
from optimized_transformer.errors import UserError
from optimized_transformer.evaluation.plots import attention_image
from optimized_transformer.models import build_model
from optimized_transformer.ops.products import using_products
from optimized_transformer.presets import preset_settings
from optimized_transformer.text.symbols import Symbols
from optimized_transformer.translation import int8
from optimized_transformer.translation.batching import plan_batches
from optimized_transformer.translation.search import length_penalty

SOURCES, REFERENCES = map(list, zip(*toys.pairs(50, 5), strict=True))


def test_it_translates_unseen_sentences(translator):
    right = sum(map(str.__eq__, translator.translate(SOURCES), REFERENCES, strict=True))
    assert right >= 40


def test_blank_lines_stay_blank(translator):
    result = translator.translate(["一 二。", "", " ", "\u3000", "三 四。"])
    assert result == ["one two.", "", "", "", "three four."]
    assert translator.translate([]) == []


def test_batches_hold_a_bounded_number_of_tokens_and_every_worker_gets_one():
    lengths = random.Random(0).choices(range(1, 101), k=5000)
    batches = list(plan_batches(lengths, 32, 2))
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    assert max(len(batch) * max(8, *(lengths[i] for i in batch)) for batch in batches) == 32 * 64
    assert list(plan_batches([3, 9, 5], 32, 2)) == [[1, 2], [0]]
    assert list(plan_batches([999], 1, 1)) == [[0]]


def test_int8_products_are_close_and_do_not_depend_on_other_rows():
    settings = preset_settings("transformer", "tiny", {"model.feed_forward_width": 2048})
    model = build_model(settings.model, Symbols(9), Symbols(2100))
    products = int8.int8_products(model)
    assert len(products) == 2 * 4 + 1  # The feed-forward networks and the output table.
    sizes = np.logspace(-3, 3, 70)[:, None]
    rows = tf.constant(np.random.default_rng(0).normal(size=(70, 128)) * sizes, tf.float32)
    for layer in (model.project, model.decoder[0].expand):
        exact = layer(rows).numpy()
        with using_products(products):
            rounded, alone = layer(rows).numpy(), layer(rows[:3]).numpy()
        errors = np.abs(rounded - exact).max(1) / np.abs(exact).max(1)
        assert errors.min() > 1e-4 and errors.max() < 0.03
        np.testing.assert_allclose(alone, rounded[:3], rtol=1e-6)


def test_int8_translates_alike(run, translator, monkeypatch):
    monkeypatch.setattr(int8, "_SMALLEST_MATRIX", 0)
    lines = [*SOURCES[:8], *toys.DOUBTFUL]  # A sure model scores exactly 0, however it rounds.
    rounded = list(Translator.load(run, precision="int8").stream(lines))
    exact = list(translator.stream(lines))
    assert [one.text for one in rounded[:8]] == [one.text for one in exact[:8]]
    gaps = [abs(a.score - b.score) for a, b in zip(rounded, exact, strict=True)]
    assert max(gaps[:8]) < 0.2 and max(gaps) > 0


def test_a_paragraph_is_split_and_joined(translator):
    (result,) = translator.translate_detailed(["一 二。三 四。五 六。"])
    assert (result.text, result.segments) == ("one two. three four. five six.", 3)
    starts = [link.target_start for link in result.alignment]
    assert starts == [0, 4, 7, 9, 15, 19, 21, 26, 29]
    assert [link.source_start // 4 for link in result.alignment] == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert next(translator.stream(["一 二。三 四。"], split=False)).segments == 1


def test_an_endless_line_is_divided(translator):
    endless = "".join(random.Random(0).choices(list(toys.WORDS), k=20_000))
    first, middle, last = translator.stream(["一 二。", endless, "三 四。"], max_source_length=16)
    assert (first.text, last.text) == ("one two.", "three four.")
    assert "divided" in middle.flags and middle.segments > 1000
    assert len(middle.text.split()) >= middle.segments


def test_a_cut_off_translation_is_flagged(translator):
    (result,) = translator.stream(["一 二 三 四。"], max_output_ratio=0, max_output_extra=2)
    assert (result.text, result.flags) == ("one two", ["truncated"])


@pytest.mark.parametrize("kept", ["{name}", "https://a.example/b?c=1", "%s", "<b>"])
def test_placeholders_are_kept_once(translator, kept):
    lines = [f"请点击{kept}", f"一 二 {kept} 三 四。", f"{kept}一 二。三 四。", kept]
    results = translator.translate_detailed(lines, 2)
    assert all(text.count(kept) == 1 for result in results for text, _ in result.n_best)
    assert results[1].flags == ["placeholders_inserted"]  # This model knows no stand-in.
    assert results[2].text.endswith(". three four.") and results[3].text == kept


def test_n_best_and_scoring_agree(translator):
    results = translator.translate_detailed([*SOURCES[:7], "好好好。好 一。"], 3)
    assert [r.text for r in results[:7]] == translator.translate(SOURCES[:7])
    for result in results:
        texts, scores = zip(*result.n_best, strict=True)
        assert len(set(texts)) == len(texts) and list(scores) == sorted(scores, reverse=True)
    best = results[0]
    own, wrong = translator.score([best.source] * 2, [best.text, "zebra"])
    length = len(translator.languages.target.encode([best.text])[0])
    assert own / float(length_penalty(length, 1)) == pytest.approx(best.score, abs=1e-4)
    assert wrong == -np.inf


def test_bad_calls(translator):
    with pytest.raises(TypeError, match="one string"):
        translator.translate("一")
    with pytest.raises(UserError, match="line 2 is longer"):
        translator.translate(["一", "一" * 1_000_001])
    with pytest.raises(UserError, match="line 3 holds a NUL"):
        list(translator.stream_batches([["一"], ["二", "三\0"]]))
    with pytest.raises(UserError, match="beam size"):
        translator.translate_detailed(["一"], 9)


def test_attention_plot_tells_zero_from_small_and_keeps_text_as_text(translator):
    (attention,) = translator.attention(["一 二 三。"])
    assert attention.weights.shape == (len(attention.target), len(attention.source))
    zero, small = (
        attention_image(["好", r"$\bad{$"], ["a"], np.array([[1, w]])) for w in (0, 1e-9)
    )
    assert zero != small


def test_the_plots_font_has_chinese_japanese_and_korean():
    pieces, weights = ["好", "說", "あ", "한", "\U000f0000"], np.ones((1, 1))
    assert len({attention_image([piece], ["a"], weights) for piece in pieces}) == len(pieces)
