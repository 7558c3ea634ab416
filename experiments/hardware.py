"""Names the machine that a figure was measured on."""

import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from optimized_transformer.cores import core_count


def gpus() -> list[str]:
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    result = subprocess.run(query, capture_output=True, text=True)
    return result.stdout.splitlines() if result.returncode == 0 else []


def describe() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    count = core_count()
    processor = f"{count} {names[0] if names else platform.machine()} core{'s' * (count > 1)}"
    versions = (f"{name} {importlib.metadata.version(name)}" for name in ("tensorflow", "keras"))
    return ", ".join([*gpus(), processor, *versions])
