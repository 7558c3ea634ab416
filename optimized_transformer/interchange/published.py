"""The files of a Hugging Face model, in a folder or on the hub. None of its code is run."""

import json
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from optimized_transformer.errors import UserError, optional


class Published:
    def __init__(self, name: str):
        self.name, self.is_local = name, Path(name).is_dir()
        self.title = Path(name).resolve().name if self.is_local else name

    def fetch(self, *patterns: str) -> Path:
        """The model's folder, which holds at least the files that match."""
        if self.is_local:
            return Path(self.name)
        hub = optional("huggingface_hub", "hub")
        try:
            return Path(hub.snapshot_download(self.name, allow_patterns=list(patterns)))
        except Exception as error:  # The hub's errors come from several HTTP libraries.
            reason = str(error).strip().partition("\n")[0]
            raise UserError(
                f"{self.name} is not a folder, and could not be downloaded: {reason}"
            ) from None

    def tensors(self) -> dict[str, np.ndarray]:
        patterns = ("model.safetensors", "model-*-of-*.safetensors")  # Whole, or in shards.
        folder = self.fetch(*patterns)
        if paths := [path for pattern in patterns for path in sorted(folder.glob(pattern))]:
            return {name: array for path in paths for name, array in _read_tensors(path).items()}
        torch = optional("torch", "marian")
        if not (path := self.fetch("pytorch_model.bin") / "pytorch_model.bin").exists():
            raise UserError(f"{self.name} has neither model.safetensors nor pytorch_model.bin")
        try:
            tensors = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError, RuntimeError, EOFError:
            raise UserError(f"{path} is damaged, or holds more than weights") from None
        return {name: tensor.float().numpy() for name, tensor in tensors.items()}


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged: {error}") from None


def _read_tensors(path: Path) -> dict[str, np.ndarray]:
    try:
        return dict(optional("safetensors.numpy", "hub").load_file(path))
    except (optional("safetensors", "hub").SafetensorError, TypeError) as error:
        raise UserError(f"{path} cannot be read: {error}") from None
