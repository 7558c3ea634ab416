"""Imports a Hugging Face Marian model as a run. It reads data only, and runs none of its code."""

import importlib
import json
import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2

from optimized_transformer.config import Settings, flatten, updated
from optimized_transformer.errors import UserError
from optimized_transformer.runs import Run, RunInfo
from optimized_transformer.storage import atomic_folder, is_empty, write_arrays
from optimized_transformer.symbols import Symbols
from optimized_transformer.text.vocabulary import LanguagePair, Vocabulary

_Piece = sentencepiece_model_pb2.ModelProto.SentencePiece


def import_marian(
    name: str,
    out: Path | str,
    source_language: str | None = None,
    target_language: str | None = None,
    target_token: str | None = None,
) -> Run:
    """`name` is a folder, or a model on the Hugging Face hub."""
    out = Path(out)
    if not is_empty(out):
        raise UserError(f"{out} is not empty")
    folder = Path(name) if Path(name).is_dir() else _download(name)
    try:
        config = _read_json(folder / "config.json")
        settings = _settings(config)
        languages = _languages(folder, config, source_language, target_language, target_token)
        weights = dict(_weights(_read_tensors(folder), settings))
    except KeyError as error:
        raise UserError(f"{name} is not a whole Marian model: it lacks {error}") from None
    origin = f"the Marian model {folder.resolve().name if folder == Path(name) else name}"
    with atomic_folder(out) as partial:
        run = Run(partial, RunInfo(settings=settings, origin=origin), languages)
        write_arrays(run.weights_path, weights)
        run.save()
    return Run.open(out)


def _optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UserError(
            f'this needs {module}: install the extra, pip install ".[marian]"'
        ) from None


def _download(name: str) -> Path:
    hub = _optional("huggingface_hub")
    try:
        folder = Path(
            hub.snapshot_download(name, allow_patterns=["*.json", "*.spm", "*.safetensors"])
        )
        if not (folder / "model.safetensors").exists():
            hub.snapshot_download(name, allow_patterns=["pytorch_model.bin"])
    except Exception as error:  # The hub's errors come from several HTTP libraries.
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"{name} is not a folder, and could not be downloaded: {reason}") from None
    return folder


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged: {error}") from None


def _read_tensors(folder: Path) -> dict[str, np.ndarray]:
    if (path := folder / "model.safetensors").exists():
        try:
            return _optional("safetensors.numpy").load_file(path)
        except (_optional("safetensors").SafetensorError, TypeError) as error:
            raise UserError(f"{path} cannot be read: {error}") from None
    if not (path := folder / "pytorch_model.bin").exists():
        raise UserError(f"{folder} has neither model.safetensors nor pytorch_model.bin")
    try:
        tensors = _optional("torch").load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError):
        raise UserError(f"{path} is damaged, or holds more than weights") from None
    return {name: tensor.float().numpy() for name, tensor in tensors.items()}


def _settings(config: Mapping[str, Any]) -> Settings:
    if config.get("model_type") != "marian":
        raise UserError(f"this is a {config.get('model_type')} model, not a Marian one")
    for size in ("attention_heads", "ffn_dim"):
        if config[f"encoder_{size}"] != config[f"decoder_{size}"]:
            raise UserError(f"encoder_{size} and decoder_{size} differ, which is not supported")
    if not config.get("share_encoder_decoder_embeddings", True) or not config.get(
        "tie_word_embeddings", True
    ):
        raise UserError("Marian models with separate or untied embeddings are not supported")
    activation = config["activation_function"]
    model = {
        "width": config["d_model"],
        "encoder_layers": config["encoder_layers"],
        "decoder_layers": config["decoder_layers"],
        "heads": config["encoder_attention_heads"],
        "feed_forward_width": config["encoder_ffn_dim"],
        "activation": "silu" if activation == "swish" else activation,
        "dropout": config.get("dropout", 0.1),
        "scale_embeddings": config.get("scale_embedding", False),
        "interleaved_sinusoids": False,
        "share_embeddings": True,
        "output_bias": True,
    }
    return updated(Settings(), flatten({"model": model}))


def _languages(
    folder: Path,
    config: Mapping[str, Any],
    source: str | None,
    target: str | None,
    target_token: str | None,
) -> LanguagePair:
    stored = folder / "tokenizer_config.json"
    tokenizer = _read_json(stored) if stored.exists() else {}
    source, target = source or tokenizer.get("source_lang"), target or tokenizer.get("target_lang")
    if not source or not target:
        raise UserError("the model names no languages: give --source-lang and --target-lang")
    ids = _read_json(folder / "vocab.json")
    choices = [piece[2:-2] for piece in ids if piece.startswith(">>") and piece.endswith("<<")]
    if (target_token or len(choices) > 1) and target_token not in choices:
        raise UserError(
            f"--target-token must be one of: {', '.join(choices) or '(there are none)'}"
        )
    special = [config[f"{name}_token_id"] for name in ("pad", "decoder_start", "eos")]
    symbols = Symbols(config["vocab_size"], *special, ids["<unk>"])  # type: ignore[call-arg]
    prefix = [ids[f">>{target_token}<<"]] if target_token else []
    return LanguagePair(
        source,
        target,
        Vocabulary(_renumbered(folder / "source.spm", ids, symbols), symbols, prefix),
        Vocabulary(_renumbered(folder / "target.spm", ids, symbols), symbols),
    )


def _renumbered(path: Path, ids: Mapping[str, int], symbols: Symbols) -> bytes:
    """The SentencePiece model with its pieces in the order of `vocab.json`, so no map is needed.

    The other side's pieces become unused; pieces that `vocab.json` lacks go past its end.
    """
    model = sentencepiece_model_pb2.ModelProto()
    try:
        model.ParseFromString(path.read_bytes())
    except DecodeError:
        raise UserError(f"{path} is damaged") from None
    own = {p.piece: (p.score, p.type) for p in model.pieces if p.type not in (p.CONTROL, p.UNKNOWN)}
    by_id = {index: piece for piece, index in ids.items()}
    kinds = dict.fromkeys((symbols.pad, symbols.start, symbols.end), _Piece.CONTROL)
    kinds[symbols.unknown] = _Piece.UNKNOWN
    del model.pieces[:]
    for index in range(symbols.size):
        piece = by_id.get(index) or f"<unused {index}>"
        score, kind = own.pop(piece, (0.0, _Piece.UNUSED))
        model.pieces.add(piece=piece, score=score, type=kinds.get(index, kind))
    for piece, (score, kind) in own.items():
        model.pieces.add(piece=piece, score=score, type=kind)
    model.DiscardUnknownFields()  # Among them an old self-test, on the old ids.
    return model.SerializeToString()


def _weights(
    tensors: Mapping[str, np.ndarray], settings: Settings
) -> Iterator[tuple[str, np.ndarray]]:
    def get(name: str) -> np.ndarray:
        return np.ascontiguousarray(tensors[name].T, "f4")

    names = ("model.shared.weight", "model.encoder.embed_tokens.weight", "lm_head.weight")
    table = tensors[next((name for name in names if name in tensors), names[0])]
    yield "target_embedding/table", table.astype("f4")
    yield "output_bias", get("final_logits_bias").reshape(-1)
    depths = {"encoder": settings.model.encoder_layers, "decoder": settings.model.decoder_layers}
    for side, depth in depths.items():
        linear = {"expand": "fc1", "contract": "fc2"}
        norms = {"feed_forward_norm": "final_layer_norm"}
        attentions = {"self": "self_attn"} | (
            {"cross": "encoder_attn"} if side == "decoder" else {}
        )
        for ours, theirs in attentions.items():
            norms[f"{ours}_norm"] = f"{theirs}_layer_norm"
            for role, short in {"query": "q", "key": "k", "value": "v", "output": "out"}.items():
                linear[f"{ours}_attention/{role}"] = f"{theirs}.{short}_proj"
        for i in range(depth):
            for modules, (weight, bias) in (
                (linear, ("kernel", "bias")),
                (norms, ("gamma", "beta")),
            ):
                for ours, theirs in modules.items():
                    yield (
                        f"{side}_{i}/{ours}/{weight}",
                        get(f"model.{side}.layers.{i}.{theirs}.weight"),
                    )
                    yield f"{side}_{i}/{ours}/{bias}", get(f"model.{side}.layers.{i}.{theirs}.bias")
