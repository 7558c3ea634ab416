"""A toy language pair (Chinese digits to English words), and ways to run the product on it."""

import itertools
import random
import subprocess
import sys
from pathlib import Path

import pytest

import optimized_transformer as ot
from optimized_transformer.config import DataSettings
from optimized_transformer.data.corpus import Corpus
from optimized_transformer.presets import preset_settings

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the measuring corpora are absent")

ENGLISH = ("one", "two", "three", "four", "five", "six", "seven", "eight")
WORDS = dict(zip("一二三四五六七八", ENGLISH, strict=True))
COMMAND = [sys.executable, "-m", "optimized_transformer"]
PLAIN = DataSettings(normalize=False, slots=False)
CHARACTERS = DataSettings(source_vocabulary=317)
SMALL = {
    "model.width": 32,
    "model.feed_forward_width": 32,
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "training.batch_tokens": 256,
    "training.buckets": 1,
    "training.precision": "float32",  # "auto" depends on the processor.
    "training.warmup_steps": 20,
    "training.learning_rate": 0.01,
}


def pairs(count, seed=0):
    generator = random.Random(seed)
    sources = (
        "".join(generator.sample(list(WORDS), generator.randint(2, 6))) for _ in range(count)
    )
    return [(" ".join(source) + "。", " ".join(map(WORDS.get, source)) + ".") for source in sources]


def corpus():
    return Corpus("digits", "zh", "en", pairs(3000), pairs(30, 1), {"test": pairs(30, 2)})


def owners():
    names = {"汤姆": "Tom", "玛丽": "Mary", "约翰": "John", "安": "Ann", "本": "Ben"}
    things = {"猫": "cat", "狗": "dog", "书": "book", "车": "car", "鱼": "fish", "马": "horse"}
    numbers = dict(list(WORDS.items())[1:]) | {n: n for n in ("9", "12", "25", "40", "68")}
    more = {"高": "taller", "快": "faster", "老": "older", "忙": "busier", "好": "better"}
    rows = [
        (f"{a}比{b}{c}{mark}", f"{names[a]} is {more[c]} than {names[b]}{end}")
        for a, b, c in itertools.product(names, names, more)
        for mark, end in ("。.", "！!", "？?")
    ]
    for (who, name), (what, thing) in itertools.product(names.items(), things.items()):
        rows += [(f"{who}有{n}个{what}。", f"{name} has {numbers[n]} {thing}s.") for n in numbers]
        for verb, does in {"喜欢": "likes", "看": "sees", "要": "wants", "买": "buys"}.items():
            rows += [(f"{who}{verb}{what}。", f"{name} {does} the {thing}.")]
            for other, owner in names.items():
                rows += [
                    (f"{who}{verb}{other}的{what}。", f"{name} {does} the {thing} of {owner}.")
                ]
                rows += [
                    (f"{who}给{other}{verb}{what}。", f"{name} {does} the {thing} for {owner}.")
                ]
    random.Random(0).shuffle(rows)
    return Corpus("owners", "zh", "en", rows[20:], rows[:20])


def small(preset):
    """`SMALL`, as far as the preset's model reads it."""
    unread = preset_settings(preset, "tiny").unread()
    return {k: v for k, v in (SMALL | {"model.embedding_width": 32}).items() if k not in unread}


def settings(preset="optimized", changes=None, **training):
    training = {f"training.{name}": value for name, value in training.items()}
    return preset_settings(preset, "tiny", small(preset) | training | (changes or {}))


def train(data, out, preset="optimized", changes=None, callbacks=(), **training):
    given = small(preset) | {f"training.{k}": v for k, v in training.items()} | (changes or {})
    options = {"size": "tiny", "settings": given, "callbacks": callbacks, "verbose": False}
    return ot.train(data, out, preset=preset, **options)


def set_flags(changes):
    return [word for key, value in changes.items() for word in ("--set", f"{key}={value}")]


def write_pairs(folder, name, rows):
    paths = folder / f"{name}.zh", folder / f"{name}.en"
    for side, path in enumerate(paths):
        path.write_text("".join(f"{row[side]}\n" for row in rows), "utf-8")
    return paths


def cli(*arguments, text=None, check=True, **options):
    command = [*COMMAND, *map(str, arguments)]
    result = subprocess.run(
        command, input=text, capture_output=True, encoding="utf-8", timeout=400, **options
    )
    assert not check or result.returncode == 0, result.stderr
    return result


def logged(folder):
    """The steps at which each TensorBoard tag has a value."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    steps = {}
    for path in sorted((folder / "tensorboard").glob("events.out.tfevents.*.v2")):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                steps.setdefault(value.tag, []).append(event.step)
    return steps


# Words that the toy model never saw together leave it in doubt.
DOUBTFUL = [" ".join(source[::2] * 3) for source, _ in pairs(40, 5)]
