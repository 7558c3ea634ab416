import collections
import random

import numpy as np
import pytest
import toys

from optimized_transformer.config import DataSettings, Settings, TrainingSettings
from optimized_transformer.data.batches import BatchStream
from optimized_transformer.data.corpus import Corpus, from_files, tatoeba
from optimized_transformer.data.packing import choose_rows, pack
from optimized_transformer.data.prepare import prepare_corpus
from optimized_transformer.errors import UserError

LONG = "This test sentence is long enough to be given away."


def prepared(folder, train, dev=(("甲", "dev"),), **settings):
    return prepare_corpus(Corpus("toy", "zh", "en", train, dev), folder, DataSettings(**settings))


def stream_of(data, **training):
    return BatchStream(data, Settings(training=TrainingSettings(**training)))


def sentences(ids, end):
    real = ids[ids > 0]
    return [tuple(part) for part in np.split(real, np.flatnonzero(real == end) + 1)[:-1]]


def take(stream, first, count):
    return list(stream.dataset(first).take(count).as_numpy_iterator())


def test_pairs_are_dropped_whole_and_counted(tmp_path):
    good = [("一", "one"), ("二", "two")]
    bad = [("", "x"), ("三", " \u3000"), (" 一", "one"), ("甲", "dev"), ("丙", LONG), ("好", "好")]
    bad += [("四 " * 200, "four " * 200), ("五", "five " * 60)]
    corpus = Corpus("toy", "zh", "en", good + bad, [("甲", "dev")], {"t": [("乙", LONG)]})
    data = prepare_corpus(corpus, tmp_path / "data")
    reasons = {
        "empty": 2,
        "duplicate": 1,
        "in_dev_or_test": 2,
        "too_long": 1,
        "length_ratio": 1,
        "untranslated": 1,
    }
    assert (data.manifest.given, data.manifest.kept, data.manifest.dropped) == (10, 2, reasons)
    ((source, target),) = take(stream_of(data, buckets=1, pack=False), 0, 1)
    decode = data.languages.source.decode, data.languages.target.decode
    rows = zip(source[:2].tolist(), target[:2].tolist(), strict=True)
    assert sorted((decode[0](s), decode[1](t)) for s, t in rows) == good


def test_the_way_a_file_was_saved_changes_no_record(tmp_path):
    rows, contents = toys.pairs(300), set()
    for name, (start, between, end) in enumerate(
        [("", "\n", "\n"), ("\ufeff", "\r\n", "\r\n"), ("", "\n", ""), ("\n", "\n\n", "\n\n")]
    ):
        paths = tmp_path / "zh", tmp_path / "en"
        for side, path in enumerate(paths):
            path.write_bytes((start + between.join(row[side] for row in rows) + end).encode())
        data = prepared(
            tmp_path / str(name),
            from_files(source=paths[0], target=paths[1], source_lang="zh", target_lang="en").train,
            dev=None,
        )
        names = ("train-00000.tfrecord", "source.model", "dev.source.txt")
        contents.add(tuple((data.folder / name).read_bytes() for name in names))
    assert len(contents) == 1
    assert data.manifest.sets["dev"] == data.manifest.dropped["split_off_as_dev"] > 5


def test_an_interrupted_prepare_leaves_nothing(tmp_path):
    def interrupted():
        yield from toys.pairs(50)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        prepared(tmp_path / "data", interrupted())
    assert not list(tmp_path.iterdir())


def test_existing_data_is_kept(tmp_path):
    first = prepared(tmp_path / "data", toys.pairs(50))
    assert prepared(tmp_path / "data", toys.pairs(50)).manifest == first.manifest
    with pytest.raises(UserError, match="holds other data"):
        prepared(tmp_path / "data", toys.pairs(60))
    assert first.shard_paths()


def test_the_built_in_corpus_in_both_directions():
    assert next(iter(tatoeba().train)) == next(iter(tatoeba("en", "zh").train))[::-1]
    assert len(list(tatoeba().train)) == 27626


@pytest.fixture(scope="module", params=[False, True], ids=["unpacked", "packed"])
def varied(tmp_path_factory, request):
    """Lengths from 1 to 100, mostly short, in two domains, one after the other."""
    generator = random.Random(0)

    def sentence(letters, length):
        return " ".join(generator.choices(letters, k=length))

    rows = [
        (sentence(letters, length), sentence(letters, length))
        for letters in ("abcdefg", "tuvwxyz")
        for length in generator.choices(range(1, 101), [n**-1.4 for n in range(1, 101)], k=1500)
    ]
    data = prepared(tmp_path_factory.mktemp("varied") / "data", rows, shard_size=700)
    return data, stream_of(data, batch_tokens=1000, buckets=5, pack=request.param)


def test_batches_have_few_shapes_and_an_epoch_has_each_pair_once(varied):
    data, stream = varied
    batches = take(stream, 0, 500)
    assert {(*s.shape, t.shape[1]) for s, t in batches} == set(stream.buckets)
    assert len(stream.buckets) == (2 if stream.packs else 5) and data.manifest.shards > 1
    size = stream.batches_in_epoch
    end = data.languages.source.symbols.end
    epochs = [
        collections.Counter(
            pair
            for batch in part
            for row in zip(*batch, strict=True)
            for pair in zip(*(sentences(side, end) for side in row), strict=True)
        )
        for part in (batches[:size], batches[size : 2 * size])
    ]
    assert epochs[0] == epochs[1] and len(epochs[0]) == epochs[0].total() == data.manifest.kept
    assert list(epochs[0]) != list(epochs[1])


@pytest.mark.parametrize("seed", range(4))
def test_packed_rows_hold_every_pair_and_little_padding(seed):
    generator = np.random.default_rng(seed)
    sources = np.clip(generator.lognormal(2.7, 0.6, 20_000), 1, 128).astype(int)
    ratios = generator.lognormal([0, 0.2, -0.5, 0.7][seed], 0.2, len(sources))
    pairs = np.array(
        sorted(zip(sources, np.clip(sources * ratios, 1, 128).astype(int), strict=True))
    )
    counts = np.zeros((129, 129), int)
    np.add.at(counts, tuple(pairs.T), 1)
    buckets = choose_rows(counts, 16, 4096)
    runs, bucket_rows = pack(counts, buckets)
    room = np.repeat([bucket[1:] for bucket in buckets], bucket_rows, axis=0)
    slots = room.sum()
    np.subtract.at(room, np.concatenate([np.arange(*run) for run in runs]), pairs)
    assert room.min() == 0 and room.sum() < 0.08 * slots


def test_the_first_batches_mix_the_domains(varied):
    data, stream = varied
    rows = [row for source, _ in take(stream, 0, 100) for row in source.tolist() if row[0]]
    share = np.mean([data.languages.source.decode(row)[0] < "m" for row in rows[:300]])
    assert 0.35 < share < 0.65


def test_a_restart_gives_the_same_batches_and_reads_no_skipped_one(varied):
    _, stream = varied
    whole = take(stream, 0, 300)
    for first in (1, 17, stream.batches_in_epoch - 1, stream.batches_in_epoch, 260):
        for got, expected in zip(take(stream, first, 40), whole[first:], strict=False):
            np.testing.assert_array_equal(got[0], expected[0])
    assert len(take(stream, 10**9, 1)) == 1  # Reading up to here would take days.


@pytest.mark.parametrize("reply", ["Yes.", LONG])
def test_a_common_reply_in_dev_costs_no_training_pair(tmp_path, reply):
    rows = list(dict(toys.pairs(600)).items())[:400]
    rows = [(source, reply if i % 2 else target) for i, (source, target) in enumerate(rows)]
    data = prepared(tmp_path / "data", rows, dev=None)
    assert reply in data.read_set("dev")[1]
    assert data.manifest.kept == 380 and data.manifest.dropped["in_dev_or_test"] == 0


def test_equal_sides_are_dropped_if_they_have_words_and_refused_if_most_are(tmp_path):
    rows = [("一", "one"), ("二", "two"), ("42", "42"), ("你好", "你好")]
    manifest = prepared(tmp_path / "some", rows).manifest
    assert (manifest.kept, manifest.dropped["untranslated"]) == (3, 1)
    with pytest.raises(UserError, match="2 of 3 pairs have the same text"):
        prepared(tmp_path / "most", [("一", "one"), ("二", "二"), ("三", "三")])
