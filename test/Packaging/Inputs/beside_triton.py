"""Uses both compilers, each with an LLVM of its own, in the order of the arguments."""

import sys

import numpy as np


def use_normfuse():
    import normfuse as nf

    for device in ("cpu", "sim"):
        module = nf.parse("def twice(x: Tensor[N]):\n    return x * 2\n", device=device)
        assert module.twice(np.arange(3, dtype=np.float32)).tolist() == [0, 2, 4]


def use_triton():
    import triton
    import triton.language as tl
    from triton.backends.compiler import GPUTarget

    globals()["tl"] = tl  # Triton looks a kernel's names up there.

    @triton.jit
    def twice(x):
        tl.store(x, tl.load(x) * 2)

    source = triton.compiler.ASTSource(twice, {"x": "*fp32"})
    assert ".entry twice" in triton.compile(source, GPUTarget("cuda", 80, 32)).asm["ptx"]


for name in sys.argv[1:]:
    {"normfuse": use_normfuse, "triton": use_triton}[name]()
