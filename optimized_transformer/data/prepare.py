"""Turns a corpus into prepared data: cleaning, vocabularies, TFRecord shards, a manifest."""

import collections
import contextlib
import hashlib
import itertools
import logging
import math
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from optimized_transformer.config import DataSettings
from optimized_transformer.data.cleaning import Spool
from optimized_transformer.data.corpus import Corpus, Pairs
from optimized_transformer.data.prepared import (
    SET_NAME,
    Manifest,
    PreparedData,
    set_paths,
    shard_path,
)
from optimized_transformer.errors import UserError
from optimized_transformer.storage import atomic_folder, is_empty, write_arrays
from optimized_transformer.text.lines import trim, write_lines
from optimized_transformer.text.vocabulary import LanguagePair, Vocabulary, train_vocabulary

logger = logging.getLogger(__name__)

_CHUNK = 10_000
_MAX_SHARDS = 200  # All are open at once, and macOS allows 256 files.


def prepare(
    corpus: Corpus,
    out: Path | str,
    settings: DataSettings | None = None,
    vocabulary: LanguagePair | None = None,
) -> PreparedData:
    """Writes the folder `out`, whole or not at all. `vocabulary` reuses a run's own."""
    out, settings = Path(out), settings or DataSettings()
    existing = None if is_empty(out) else PreparedData.open(out)
    languages = (corpus.source_language, corpus.target_language)
    if vocabulary and not vocabulary.is_between(*languages):
        raise UserError(
            f"the vocabulary is for {vocabulary.source_language} to {vocabulary.target_language}, "
            f"not {languages[0]} to {languages[1]}"
        )
    sets = _held_out_sets(corpus)
    with atomic_folder(out) as folder:
        spool = Spool(corpus.train, folder / "spool", settings.seed)
        if "dev" not in sets:
            chosen = spool.sample(min(settings.dev_size, math.ceil(spool.count() / 20)))
            sets["dev"] = list(spool.pairs(chosen))
            spool.drop("split_off_as_dev", chosen)
        spool.drop("in_dev_or_test", spool.sharing_a_side([*itertools.chain(*sets.values())]))
        _require_pairs(spool.count(), spool.dropped)

        reused = vocabulary and (vocabulary.source.digest(), vocabulary.target.digest())
        inputs = repr((languages, settings.model_dump(), sets, reused)).encode()
        fingerprint = hashlib.sha256(inputs + spool.keys[spool.kept].tobytes()).hexdigest()
        if existing:
            if existing.manifest.fingerprint != fingerprint:
                raise UserError(f"{out} holds other data; delete it or choose another --out")
            logger.info("%s is up to date.", out)
            spool.path.unlink()
            return existing

        vocabulary = vocabulary or LanguagePair(*languages, *_learn_vocabularies(spool, settings))
        counts, dropped = _write_shards(spool, vocabulary, settings, folder)
        dropped = spool.dropped | dropped
        _require_pairs(int(counts.sum()), dropped)
        spool.path.unlink()
        vocabulary.save(folder)
        write_arrays(folder / "lengths.npz", {"counts": counts})
        for name, pairs in sets.items():
            for side, path in enumerate(set_paths(folder, name)):
                write_lines(path, [pair[side] for pair in pairs])
        Manifest(
            corpus=corpus.name,
            fingerprint=fingerprint,
            settings=settings,
            given=spool.read,
            kept=int(counts.sum()),
            dropped=dropped,
            shards=len(counts),
            sets={name: len(pairs) for name, pairs in sets.items()},
        ).write(folder / "manifest.json")
    return PreparedData.open(out)


def _held_out_sets(corpus: Corpus) -> dict[str, list[tuple[str, ...]]]:
    """Dev and test sets are scored as they are; only lines blank on both sides go."""

    def filled(name: str, pairs: Pairs) -> list[tuple[str, ...]]:
        lines = [pair for pair in (tuple(map(trim, raw)) for raw in pairs) if any(pair)]
        if not lines:
            raise UserError(f"the {name} set is empty")
        return lines

    for name in corpus.tests:
        if name == "dev" or not re.fullmatch(SET_NAME, name):
            raise UserError(f"a test set's name is letters, digits, . and -, and not dev: {name!r}")
    given = corpus.tests if corpus.dev is None else {"dev": corpus.dev} | corpus.tests
    return {name: filled(name, pairs) for name, pairs in given.items()}


def _require_pairs(count: int, dropped: dict[str, int]) -> None:
    if not count:
        reasons = ", ".join(f"{reason} {n}" for reason, n in dropped.items() if n)
        raise UserError(f"no training pairs are left ({reasons or 'the input is empty'})")


def _learn_vocabularies(spool: Spool, settings: DataSettings) -> tuple[Vocabulary, Vocabulary]:
    sample = list(spool.pairs(spool.sample(settings.vocabulary_sample)))
    sources, targets = ([pair[side] for pair in sample] for side in (0, 1))
    logger.info("Learning the vocabulary from %s pairs.", f"{len(sample):,}")

    def learn(name: str, sentences: list[str], size: int) -> Vocabulary:
        if not size:  # As many pieces as the corpus can train, but at least bytes and alphabet.
            alphabet = len(set(itertools.chain.from_iterable(sentences)))
            size = max(320 + alphabet, min(32000, round(14 * spool.count() ** 0.5)))
        return train_vocabulary(sentences, size, settings.lowercase, name)

    if settings.joint_vocabulary:
        size = max(settings.source_vocabulary, settings.target_vocabulary)
        joint = learn("joint", sources + targets, size)
        return joint, joint
    with ThreadPoolExecutor() as pool:
        source = pool.submit(learn, "source", sources, settings.source_vocabulary)
        target = pool.submit(learn, "target", targets, settings.target_vocabulary)
        return source.result(), target.result()


def _encoded(pairs: Pairs, vocabulary: LanguagePair) -> Iterator[tuple[list[int], list[int]]]:
    """Encodes one chunk ahead, on SentencePiece's threads, while the caller writes."""
    remaining = iter(pairs)

    def next_chunk() -> list[tuple[list[int], list[int]]]:
        chunk = list(itertools.islice(remaining, _CHUNK))
        sources = vocabulary.source.encode([source for source, _ in chunk])
        targets = vocabulary.target.encode([target for _, target in chunk])
        return list(zip(sources, targets, strict=True))

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next_chunk)
        while chunk := coming.result():
            coming = pool.submit(next_chunk)
            yield from chunk


def _write_shards(
    spool: Spool, vocabulary: LanguagePair, settings: DataSettings, folder: Path
) -> tuple[np.ndarray, dict[str, int]]:
    """Deals pairs out at random, so that each shard is a fair sample of a sorted corpus."""
    import tensorflow as tf  # Late, so that bad input is reported at once.

    started = time.monotonic()
    shards = min(math.ceil(spool.count() / settings.shard_size), _MAX_SHARDS)
    homes = (spool.keys[spool.kept] >> np.uint64(8)) % np.uint64(shards)
    counts = np.zeros((shards, settings.max_length + 1, settings.max_length + 1), np.int32)
    dropped = collections.Counter(too_long=0, length_ratio=0)
    example = tf.train.Example()
    source_ids, target_ids = (
        example.features.feature[side].int64_list.value for side in ("source", "target")
    )
    with contextlib.ExitStack() as stack:
        paths = (str(shard_path(folder, index)) for index in range(shards))
        writers = [stack.enter_context(tf.io.TFRecordWriter(path)) for path in paths]
        encoded = _encoded(spool.pairs(spool.kept), vocabulary)
        for home, (source, target) in zip(homes.astype(np.uint8).tobytes(), encoded, strict=True):
            shorter, longer = sorted((len(source), len(target)))
            if longer > settings.max_length:
                dropped["too_long"] += 1
            elif longer > settings.max_length_ratio * shorter:
                dropped["length_ratio"] += 1
            else:
                source_ids[:], target_ids[:] = source, target
                writers[home].write(example.SerializeToString(deterministic=True))
                counts[home, len(source), len(target)] += 1
    rate = len(homes) / (time.monotonic() - started)
    logger.info("Encoded and wrote %s pairs/s.", f"{rate:,.0f}")
    return counts, dict(dropped)
