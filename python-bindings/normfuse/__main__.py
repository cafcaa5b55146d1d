"""The `normfuse` command of an installed package, which carries the program."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin" / "normfuse"
    # Python ignores it, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execv(program, ["normfuse", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"normfuse: error: cannot run {program}: {error.strerror}")


if __name__ == "__main__":
    main()
