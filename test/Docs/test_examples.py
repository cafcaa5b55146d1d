"""Runs the examples of the README and the docs. The words after a fence say how:

python       runs, with the page's earlier blocks
python fuse  goes to `normfuse check`, with the page's other such blocks
sh           runs the commands of normfuse and normfuse-opt
cpp, c       is part of a file that the build compiles
... cuda     needs a card, and is left out
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def blocks_of(page, *kinds):
    found = FENCE.findall(page.read_text())
    return [textwrap.dedent(text) for _, kind, text in found if kind in kinds]


def commands_of(page):
    lines = "".join(blocks_of(page, "sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if re.match(r"(build/bin/)?normfuse(-opt)? ", line)]


def for_each_page(examples_of):
    pages = [page for page in PAGES if not page.name.endswith("-dialect.md")]
    cases = [pytest.param(examples_of(page), id=str(page.relative_to(ROOT))) for page in pages]
    return pytest.mark.parametrize("examples", [case for case in cases if case.values[0]])


@pytest.fixture
def run(tmp_path):
    """Runs a command in a folder that looks like the checkout, with the files that pages name."""
    for name in ("build", "examples", "test"):
        (tmp_path / name).symlink_to(ROOT / name)
    act, dy = np.random.default_rng(0).standard_normal((2, 8, 64), np.float32)
    for name, array in {"act": act, "dy": dy, "b": act[0]}.items():
        np.save(tmp_path / name, array)
    save_file({"ln_f.weight": act[1]}, tmp_path / "model.safetensors")
    environment = {
        **os.environ,
        "PATH": f"{ROOT / 'build/bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "build/python"),
    }

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
        assert done.returncode == 0, f"{command}\n{done.stderr.decode()}"

    return run


@for_each_page(lambda page: blocks_of(page, "python"))
def test_python(examples, run, tmp_path):
    script = "\n".join(examples)
    if re.search(r"^(import|from) torch", script, re.MULTILINE):
        pytest.importorskip("torch")
    (tmp_path / "page.py").write_text(script)
    run(sys.executable, "page.py")


@for_each_page(lambda page: blocks_of(page, "python fuse"))
def test_sources(examples, run, tmp_path):
    (tmp_path / "page.fuse").write_text("\n".join(examples))
    run("normfuse", "check", "page.fuse")


@for_each_page(commands_of)
def test_commands(examples, run, tmp_path):
    cache = f"NORMFUSE_CACHE_DIR={tmp_path / 'cache'}"  # Tuning needs one.
    for command in examples:
        run("env", cache, "bash", "-o", "pipefail", "-c", command)


@for_each_page(lambda page: blocks_of(page, "c", "cpp"))
def test_excerpts(examples):
    def words(text):
        return " ".join(text.split())

    paths = (path for name in ("examples", "include", "test") for path in (ROOT / name).rglob("*"))
    compiled = [words(path.read_text()) for path in paths if path.suffix in (".c", ".cpp", ".h")]
    for example in examples:
        assert any(words(example) in text for text in compiled), example
