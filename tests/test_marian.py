"""`fixtures/marian` is a small random model and what `transformers` made of it.

`experiments.peers.huggingface.build(folder, full_size=False)` writes it.
"""

import json
import shutil

import pytest
import toys
from test_export import serve

from experiments.parity import marian_differences
from optimized_transformer import Translator
from optimized_transformer.data.corpus import Corpus, tatoeba
from optimized_transformer.data.prepare import prepare
from optimized_transformer.errors import UserError
from optimized_transformer.export import export
from optimized_transformer.marian import import_marian
from optimized_transformer.presets import fine_tuning_settings
from optimized_transformer.training.loop import train

FIXTURE = toys.ROOT / "tests/fixtures/marian"


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    return import_marian(str(FIXTURE), tmp_path_factory.mktemp("marian") / "run")


def test_same_ids_logits_and_greedy_text_as_transformers(imported):
    rows = list(marian_differences(imported.folder, FIXTURE / "expected.npz"))
    assert len(rows) == 3 and not [row for row in rows if not row[1] <= row[2]]


def test_it_exports(imported, tmp_path):
    lines = ["他明天會很忙。", "", "Tom 喜欢饕餮🙂  吗？"]
    assert serve(export(imported, tmp_path))(lines)[0] == Translator.load(
        imported.folder
    ).translate(lines)


def test_it_fine_tunes(imported, tmp_path):
    pairs = list(tatoeba().train)[:150]
    corpus = Corpus("mine", "zh", "en", pairs[5:], pairs[:5])
    data = prepare(corpus, tmp_path / "data", vocabulary=imported.languages)
    changes = {"steps": 30, "buckets": 1, "batch_tokens": 512, "learning_rate": 0.02}
    settings = fine_tuning_settings(
        imported.info.settings, {f"training.{k}": v for k, v in changes.items()}
    )
    tuned = train(data, tmp_path / "run", settings, init_from=imported)
    before, after = (
        Translator.load(r.folder).score(*zip(*pairs[5:13], strict=True)) for r in (imported, tuned)
    )
    assert sum(after) > sum(before) + 20


def test_another_kind_of_model_is_refused(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "model")
    (folder / "config.json").write_text(json.dumps({"model_type": "bart"}))
    with pytest.raises(UserError, match="bart"):
        import_marian(str(folder), tmp_path / "run")
    assert not (tmp_path / "run").exists()
