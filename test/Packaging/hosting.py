"""Runs commands as a user does who has no checkout."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"
INPUTS = Path(__file__).parent / "Inputs"
GRADIENTS = "y = 1.2649 3.7947\ndx = 1.0119 -0.5060\ndw = 0.6325 0.0000\n"


def attempt(*command, cwd=None, **variables):
    hidden = ("PYTHONPATH", "LD_LIBRARY_PATH")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    environment |= {name: str(value) for name, value in variables.items()}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def output_of(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def failure_of(*command, **options):
    """The message as one line, since CMake wraps its own."""
    done = attempt(*command, **options)
    assert done.returncode != 0, command
    return " ".join(done.stderr.split())


def configure(source, folder, prefix, *options):
    return ("cmake", "-GNinja", "-S", source, "-B", folder, f"-Dnormfuse_ROOT={prefix}", *options)


def has_own_llvm():
    return "NORMFUSE_STATIC_LLVM:BOOL=ON" in (BUILD / "CMakeCache.txt").read_text()
