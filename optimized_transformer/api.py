"""`prepare`, `train` and `export`. Each checks its input before it imports TensorFlow."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from optimized_transformer import presets
from optimized_transformer.config import (
    DataSettings,
    differences,
    flatten,
    read_config,
    split_off_data,
    updated,
    without_prefix,
)
from optimized_transformer.data import corpus as corpora
from optimized_transformer.data.corpus import File
from optimized_transformer.data.mixture import Mixture
from optimized_transformer.data.prepare import prepare_corpus
from optimized_transformer.data.prepared import PreparedData
from optimized_transformer.errors import UserError
from optimized_transformer.progress import messages_shown
from optimized_transformer.store.language_pair import Glossary, LanguagePair
from optimized_transformer.store.runs import Folders, Run
from optimized_transformer.text.languages import code_of
from optimized_transformer.training.defaults import fitted_settings, resumed_settings
from optimized_transformer.training.planning import plan_run
from optimized_transformer.training.scratch import keep_scratch_memory

logger = logging.getLogger(__name__)

Changes = Mapping[str, Any] | None


def prepare(
    *,
    out: File,
    corpus: str | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    vocabulary_from: File | None = None,
    config: File | None = None,
    settings: Changes = None,
    verbose: bool = True,
    **files: Any,
) -> PreparedData:
    """Cleans parallel text, learns BPE, and writes TFRecords to the new folder `out`.

    Args:
        corpus: "tatoeba", for the built-in corpus.
        vocabulary_from: A run or prepared data, whose vocabulary and languages to reuse.
        config: A TOML file, whose `[data]` table holds settings.
        settings: Such as `{"target_vocabulary": 8000}`. They override `config`.
        verbose: Whether to show progress.
        **files: The command's other options: `source`, `target`, `tsv`, `csv`, `tmx` and `jsonl`,
            each a path or a list of them; `columns`, `dev_source`, `dev_target`, `encoding`,
            `target_encoding`; and `test`, as `{"name": (source, target)}`.
    """
    reused = _languages_of(Path(vocabulary_from)) if vocabulary_from else None
    if reused:
        source_lang = source_lang or code_of(reused.source_language) or "und"
        target_lang = target_lang or code_of(reused.target_language) or "und"
    if corpus is None:
        text = corpora.from_files(source_lang=source_lang, target_lang=target_lang, **files)
    elif corpus != "tatoeba":
        raise UserError(f"unknown corpus {corpus!r}; the built-in one is tatoeba")
    elif any(value for name, value in files.items() if not name.endswith("encoding")):
        raise UserError("give either --corpus or your own files, not both")
    else:
        text = corpora.tatoeba(source_lang, target_lang)
    changes = split_off_data(read_config(Path(config)))[0] if config else {}
    chosen = updated(DataSettings(), changes := changes | without_prefix(settings, "data."))
    with messages_shown(verbose):
        return prepare_corpus(text, Path(out), chosen, reused, given=changes)


def _languages_of(folder: Path) -> LanguagePair:
    if not (folder / "vocabulary.json").is_file():
        raise UserError(f"{folder} is neither a run nor prepared data: it has no vocabulary.json")
    return LanguagePair.load(folder)


def train(
    data: Folders,
    out: File,
    *,
    weights: Sequence[float] | None = None,
    preset: str | None = None,
    size: str | None = None,
    steps: int | None = None,
    config: File | None = None,
    settings: Changes = None,
    init_from: File | None = None,
    callbacks: Sequence[Any] = (),
    strategy: Any = None,
    verbose: bool = True,
) -> Run:
    """Trains a model on prepared `data` in the run folder `out`, or goes on with that run.

    Args:
        data: One folder, or a list of folders with one vocabulary.
        weights: Each one's share of the batches; by default its size.
        preset: The system; by default "optimized", the paper's.
        size: "tiny", "small", "base" or "big"; by default the model and its budget follow
            the corpus.
        steps: The number of updates.
        config: A TOML file of settings.
        settings: By dotted name, such as `{"model.dropout": 0.2}`. They override `config`.
        init_from: A run to fine-tune.
        callbacks: Keras callbacks. An epoch is `training.validate_every` steps.
        strategy: A `tf.distribute` strategy; by default all GPUs, or the cluster in `TF_CONFIG`.
        verbose: Whether to show progress.

    Raises:
        Interrupted: After saving a checkpoint, on SIGTERM or Ctrl-C.
    """
    mixture, out = Mixture.open(data, weights), Path(out)
    for_data, changes = split_off_data(read_config(Path(config)) if config else {})
    changes |= flatten(settings or {})
    made_with = mixture.corpora[0].manifest.settings
    for difference in differences(made_with.flat(), updated(made_with, for_data).flat()):
        logger.warning("The data was not prepared with this --config: %s.", difference)
    if steps is not None:
        changes["training.steps"] = steps
    parent = Run.open(init_from) if init_from else None
    if parent:
        chosen = presets.fine_tuning_settings(parent.info.settings, changes, parent.info.fine_tuned)
        presets.require_model(chosen, preset, size)
    elif size:
        chosen = presets.preset_settings(preset or "optimized", size, changes)
    else:
        chosen = fitted_settings(preset or "optimized", mixture, changes)
    if Run.exists(out):  # It refuses every change that matters by itself.
        given = changes.keys() | presets.named_keys(preset, size)
        chosen = resumed_settings(Run.open(out).info.settings, chosen, given, bool(size))
    else:
        chosen.refuse_unread(changes)
    plan_run(mixture, out, chosen, parent)
    keep_scratch_memory()

    from optimized_transformer.training.fitting import fit_run

    with messages_shown(verbose):
        return fit_run(mixture, out, chosen, parent, callbacks, strategy)


def export(
    run: File,
    out: File,
    *,
    format: str = "savedmodel",
    int8: bool = False,
    ids_only: bool = False,
    glossary: Glossary = None,
    settings: Changes = None,
    verbose: bool = True,
) -> Path:
    """Writes a SavedModel as the next numbered version in `out`, and returns its path.

    Args:
        format: With "ctranslate2", `out` itself becomes a model for that library.
        int8: Stores the weights in 8 bits.
        ids_only: Leaves the tokeniser out, so that core TensorFlow alone can load it.
        glossary: Source terms and their translations, or a file of them, to fix in the graph.
        settings: Decoding settings to fix in the graph, such as `{"beam_size": 1}`.
        verbose: Whether to show progress.
    """
    opened = Run.open(run)
    if format == "ctranslate2":
        if ids_only or glossary or settings:
            raise UserError("--ids-only, --glossary and --set have no effect on CTranslate2")

        from optimized_transformer.interchange.ctranslate import write_ctranslate2

        return write_ctranslate2(opened, Path(out), int8)
    if format != "savedmodel":
        raise UserError(f"unknown format {format!r}; choose savedmodel or ctranslate2")
    changes = {"precision": "float32", **without_prefix(settings, "decoding.")}
    decoding = opened.info.settings.decoding.changed(changes)
    if decoding.precision != "float32":
        raise UserError("precision=int8 needs XLA, and a SavedModel has none; --int8 saves space")
    rules = opened.languages.rules(glossary)
    decoding.check_glossary(rules.glossary)
    if ids_only and rules.glossary:
        raise UserError("a glossary has no effect with --ids-only")

    from optimized_transformer.interchange.saved_model import write_saved_model

    with messages_shown(verbose):
        logger.info("Tracing the search of %s.", opened.folder)
        return write_saved_model(opened, Path(out), decoding, int8, None if ids_only else rules)
