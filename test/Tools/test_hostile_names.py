"""A file's name, or a name in it, stays text in all that the tool writes."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE = '''
def größe(entry: Tensor[N, 8], ñ: Tensor[8]):
    """*/ PLANTED /* \\\\"""
    digraph = rms_norm(entry, ñ)
    return digraph * mean(digraph, 0)
'''
FILE_NAMES = ['a"];\nPLANTED\n["b', "a\\", "a*", "a\rPLANTED", "{a|<b>}??", "%s%n é"]


def tool(folder, name, command, *words):
    # With the folder, a name that ends in a star would end a comment.
    (folder / name).mkdir(exist_ok=True)
    (folder / name / name).write_text(SOURCE)
    call = [f"{name}/{name}", "größe", "entry=?x8xf32", "ñ=8xf32"]
    if command == "explain":
        call[2] = "entry=4x8xf32"
    done = subprocess.run(
        [ROOT / "build/bin/normfuse", command, *call, *words], cwd=folder, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


@pytest.mark.parametrize("name", FILE_NAMES)
def test_ptx(tmp_path, name):
    plain, odd = (tool(tmp_path, each, "compile", "--target=sm_80") for each in ("plain", name))
    assert odd == plain
    assert odd.isascii()
    assert ".entry nf_" in odd


@pytest.mark.parametrize("name", FILE_NAMES)
def test_a_c_header(tmp_path, name):
    def cc(*words):
        command = ["cc", "-std=c99", "-Wall", "-Werror", f"-I{ROOT}/include", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout

    def tokens(name):
        outputs = ["-o", "k.nfb", "--c-header", "k.h", "--c-source", "k.c"]
        tool(tmp_path, name, "compile", "--emit=bundle", *outputs)
        cc("-fsyntax-only", "k.c")
        return cc("-E", "-P", "-include", "k.h", "-xc", "/dev/null")

    assert tokens(name) == tokens("plain")


@pytest.mark.parametrize("name", FILE_NAMES)
def test_graphviz(tmp_path, name):
    def outside_strings(name):
        graph = tool(tmp_path, name, "explain", "--dot")
        return re.sub(r'"(\\.|[^"\\])*"', '""', graph, flags=re.DOTALL)

    assert outside_strings(name) == outside_strings("plain")
