"""The processor, and which peers are installed. Importing this loads no library."""

from __future__ import annotations

import ctypes
import importlib
import re
from pathlib import Path

from results import COMPILED, EAGER, ONEDNN, ONNX, OPENBLAS

ONEDNN_FOLDER = Path(__file__).parents[1] / "build/onednn/lib"


def load_newest_cxx_library() -> None:
    """oneDNN needs the one that came with it, and the first to be loaded serves the process."""
    if (library := ONEDNN_FOLDER / "libstdc++.so.6").exists():
        ctypes.CDLL(str(library))


def processor() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return str(models[0]) if models else "an unknown processor"


def has_avx512() -> bool:
    return "avx512f" in Path("/proc/cpuinfo").read_text()


def cache_bytes() -> int:
    """Of the last level, or a usual size where Linux does not say."""
    files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((int(file.read_text().strip("K\n")) << 10 for file in files), default=32 << 20)


def version_of(peer: str) -> str:
    """Raises ImportError or OSError if the peer is missing."""
    if peer in (EAGER, COMPILED):
        return f"PyTorch {importlib.import_module('torch').__version__}"
    if peer == ONEDNN:
        if not ONEDNN_FOLDER.exists():
            raise ImportError("scripts/benchmark installs it if micromamba is on the PATH")
        return f"{peer} {importlib.import_module('onednn').version()}"
    if peer == ONNX:
        importlib.import_module("onnx")
        return f"{peer} {importlib.import_module('onnxruntime').__version__}"
    blas = importlib.import_module("numpy").show_config(mode="dicts")["Build Dependencies"]["blas"]
    if "openblas" not in blas["name"]:
        raise ImportError(f"NumPy is built with {blas['name']}")
    return f"{OPENBLAS} {blas['version']}"
