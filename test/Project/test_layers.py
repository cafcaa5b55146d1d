"""Dependencies run one way, as the sources' includes show."""

import re
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HEADERS = ROOT / "include/normfuse"
INCLUDE = re.compile(r'^\s*(?:#\s*)?include\s+["<]([^">]+)[">]', re.MULTILINE)

# What each layer may use, along with all that those may use. A layer names only earlier ones, so
# there is no cycle. A file is in the layer with the longest prefix of its path.
LAYERS = {
    "llvm": [],
    "mlir": ["llvm"],
    "Support": [],
    # Three headers of plain data are shared by libraries that otherwise do not meet.
    "Frontend/Signature": ["Support"],
    "Runtime/Program": ["Support"],
    "Runtime/CUDA/Driver": ["Support"],
    "Simulator": ["Runtime/CUDA/Driver"],
    "Runtime": ["Frontend/Signature", "Runtime/Program", "Simulator"],
    "IO": ["Runtime", "llvm"],
    "Dialect/NF": ["Support", "mlir"],
    "Dialect/Kernel": ["Dialect/NF"],
    "Frontend": ["Frontend/Signature", "Dialect/NF"],
    "Reference": ["Dialect/NF"],
    "Autodiff": ["Frontend/Signature", "Dialect/NF"],
    "Conversion": ["Dialect/Kernel"],
    "Target/Math": ["mlir"],
    "Target/Common": ["Dialect/Kernel", "Runtime/Program"],
    "Target/CPU": ["Target/Common", "Target/Math"],
    "Target/PTX": ["Target/Common", "Target/Math"],
    "Compiler": [
        *("Frontend", "Reference", "Autodiff", "Conversion"),
        *("Target/CPU", "Target/PTX", "Runtime"),
    ],
    "normfuse.h": ["Compiler"],
    "Layers": ["Compiler", "IO"],
    "Operators": ["Runtime"],
    "Operators/Generate": ["normfuse.h"],
}


@cache
def allowed(layer):
    return {layer}.union(*map(allowed, LAYERS[layer]))


def layer_of(path):
    if isinstance(path, str):
        return path
    name = path.relative_to(HEADERS if HEADERS in path.parents else ROOT / "lib").as_posix()
    layers = [layer for layer in LAYERS if re.match(rf"{layer}\b", name)]
    assert layers, f"{path} is in no layer"
    return max(layers, key=len)


def includes_of(path):
    """The project's headers as paths, and LLVM's and MLIR's as their layers."""
    for name in INCLUDE.findall(path.read_text()):
        if outside := re.match(r"(llvm|mlir)(-c)?/", name):
            yield outside[1]
        elif name.startswith("normfuse/"):
            yield ROOT / "include" / name
        else:
            # A private header may also be named from a folder above.
            found = (folder / name for folder in path.parents if ROOT in folder.parents)
            yield from [header.resolve() for header in found if header.is_file()][:1]


def reached_from(path):
    reached = [path]
    for current in reached:
        if isinstance(current, Path) and current.exists():
            reached.extend(set(includes_of(current)).difference(reached))
    return reached


def sources(*folders):
    paths = (path for folder in folders for path in sorted((ROOT / folder).rglob("*")))
    return [path for path in paths if path.suffix in (".h", ".cpp", ".td")]


def test_the_layers_are_in_order():
    names = list(LAYERS)
    for position, name in enumerate(names):
        assert set(LAYERS[name]) <= set(names[:position]), name


def test_the_layers_keep_the_runtime_and_the_targets_apart():
    assert "llvm" not in allowed("Runtime") | allowed("Simulator")
    assert "Target/PTX" not in allowed("Target/CPU")
    assert "Target/CPU" not in allowed("Target/PTX")


def test_each_file_includes_only_what_its_layer_may():
    files = sources("include", "lib")
    assert files
    strays = [
        f"{file.relative_to(ROOT)} uses {layer_of(header)}"
        for file in files
        for header in includes_of(file)
        if layer_of(header) not in allowed(layer_of(file))
    ]
    assert not strays


def test_private_headers_stay_in_lib():
    for file in sources("include", "tools", "python-bindings"):
        paths = [header for header in includes_of(file) if isinstance(header, Path)]
        assert not [header for header in paths if ROOT / "lib" in header.parents], file


@pytest.mark.parametrize("header", ["normfuse.h", "Runtime/Bundle.h", "Runtime/CAPI.h"])
def test_a_host_program_sees_no_llvm(header):
    assert (HEADERS / header).exists()
    assert not {"llvm", "mlir"}.intersection(reached_from(HEADERS / header))
