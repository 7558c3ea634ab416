"""Keeps XLA's compiled code between commands. Whatever goes wrong here costs only time.

TensorFlow fails on a cache that is damaged or cannot be written. So it gets a folder of this
process's own, with links to the entries whose checksums hold, and what it adds is kept at exit.
"""

import atexit
import contextlib
import hashlib
import importlib.metadata
import os
import platform
import re
import shutil
import sys
import tempfile
import time
import zlib
from pathlib import Path

from platformdirs import user_cache_path

from optimized_transformer.cores import core_count

_FLAG = "--tf_xla_persistent_cache_directory"
_VARIABLES = ("CUDA_VISIBLE_DEVICES", "XLA_FLAGS", "TF_NUM_INTRAOP_THREADS")
_MAX_BYTES = 256 * 2**20
_ABANDONED_SECONDS = 24 * 3600


def use_compile_cache() -> None:
    flags = os.environ.get("TF_XLA_FLAGS", "")
    if _FLAG in flags:
        return
    with contextlib.suppress(OSError, RuntimeError):  # Such as a home that is no folder.
        shared = user_cache_path("optimized_transformer") / "xla" / hardware_key()
        shared.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(shared).free < 4 * _MAX_BYTES or '"' in str(shared):
            return
        with tempfile.TemporaryFile(dir=shared) as probe:
            probe.truncate(_MAX_BYTES)  # Fails under a limit on the size of files.
        own = Path(tempfile.mkdtemp(dir=shared))
        atexit.register(_keep_new_entries, own, shared)
        _link_sound_entries(shared, own)
        os.environ["TF_XLA_FLAGS"] = f'{flags} {_FLAG}="{own}"'.strip()


def hardware_key() -> str:
    """Compiled code suits one processor, thread count, set of GPUs and TensorFlow."""
    facts = [platform.machine(), importlib.metadata.version("tensorflow"), str(core_count())]
    facts += [os.environ.get(name, "-") for name in _VARIABLES]
    if sys.platform == "linux":
        lines = r"(?m)^(?:model name|flags|Features|CPU part|Model|NVRM version)\s*:.*"
        driver = Path("/proc/driver/nvidia")
        files = [
            Path("/proc/cpuinfo"),
            *driver.glob("version"),
            *sorted(driver.glob("gpus/*/information")),
        ]
        facts += dict.fromkeys(
            line for file in files for line in re.findall(lines, file.read_text())
        )
    else:
        facts += [platform.node(), platform.processor()]
    return hashlib.sha256("\n".join(facts).encode()).hexdigest()[:16]


def _checksum(path: Path) -> str:
    return f"{zlib.crc32(path.read_bytes()):08x}"


def _link_sound_entries(shared: Path, own: Path) -> None:
    """An entry is "NAME.CHECKSUM". The newest that fit the limit stay."""
    entries = []
    for path in shared.iterdir():
        with contextlib.suppress(FileNotFoundError):  # Another command may be tidying too.
            entries.append((path.stat(), path))
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        with contextlib.suppress(FileNotFoundError, FileExistsError):
            if path.is_dir():
                if time.time() - status.st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(path, ignore_errors=True)
                continue
            total += status.st_size
            if total <= _MAX_BYTES and path.suffix == f".{_checksum(path)}":
                os.link(path, own / path.stem)
            else:
                path.unlink()


def _keep_new_entries(own: Path, shared: Path) -> None:
    with contextlib.suppress(OSError):
        for path in own.glob("*.pb"):
            if path.stat().st_nlink == 1:
                path.replace(shared / f"{path.name}.{_checksum(path)}")
    shutil.rmtree(own, ignore_errors=True)
