import numpy as np
import pytest
import toys

import optimized_transformer as ot
from optimized_transformer.data.batches import MixedStream
from optimized_transformer.data.mixture import Mixture
from optimized_transformer.errors import UserError


@pytest.fixture(scope="module")
def others(data, tmp_path_factory):
    """Two more corpora, whose targets are in another order and end in marks of their own."""
    folder, corpora = tmp_path_factory.mktemp("others"), []
    for name, mark in (("shouts", "!"), ("asks", "?")):
        rows = [(s, " ".join(t[:-1].split()[::-1]) + mark) for s, t in toys.pairs(400, 7)]
        source, target = toys.write_pairs(folder, name, rows)
        options = {"vocabulary_from": data, "out": folder / name, "verbose": False}
        corpora.append(ot.prepare(source=source, target=target, **options))
    return corpora


def targets(stream, first, count):
    return [target for _, target in stream.dataset(first).take(count).as_numpy_iterator()]


def test_corpora_take_turns_by_weight_and_a_restart_goes_on_exactly(data, others):
    stream = MixedStream(Mixture.open([data, *others], [0.5, 0.3, 0.2]), toys.settings())
    batches = targets(stream, 0, 60)
    texts = [data.languages.target.decode(batch[0].tolist()) for batch in batches]
    for mark, share in {".": 5, "!": 3, "?": 2}.items():
        counts = [sum(mark in text for text in texts[start : start + 10]) for start in range(50)]
        assert share - 1 <= min(counts) <= max(counts) <= share + 1
    assert all(map(np.array_equal, targets(stream, 37, 23), batches[37:], strict=True))


def test_without_weights_each_pair_comes_by_as_often(data, others):
    first, second = Mixture.open([data, others[0]]).batches_from_each(10_000)
    assert first / second == pytest.approx(data.manifest.kept / others[0].manifest.kept, rel=0.15)


def test_each_corpus_has_its_dev_score(data, others, run, tmp_path):
    options = {"init_from": run, "steps": 10, "verbose": False}
    tuned = ot.train([data, others[0]], tmp_path, weights=[3, 1], **options)
    start = tuned.progress().validations[0]
    old, new = (start.bleu_by_corpus[name] for name in ("data", "shouts"))
    assert old == run.progress().best.bleu > new
    assert start.bleu == pytest.approx((3 * old + new) / 4)
    assert toys.logged(tmp_path)["dev/shouts/bleu"] == [0, 10]
    with pytest.raises(UserError, match="mixture of corpora and weights is not"):
        ot.train([data, others[0]], tmp_path, weights=[1, 1], **options)


def test_a_mixture_that_cannot_be_is_refused(data, others, refused, tmp_path):
    start = ["train", "--out", tmp_path / "run", "--data", data.folder, "--data"]
    foreign = toys.ROOT / "tests/fixtures/format1/data"
    assert f"--vocabulary-from {data.folder}" in refused(*start, foreign)
    assert "twice" in refused(*start, data.folder)
    assert "as many weights" in refused(*start, others[0].folder, "--weights", 1)
    for weight in ("0", "-1", "nan", "inf"):
        assert "above zero" in refused(*start, others[0].folder, "--weights", 1, weight)
    assert not (tmp_path / "run").exists()
