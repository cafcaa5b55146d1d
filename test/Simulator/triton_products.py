"""Has Triton compile tiled products to PTX, which needs no card.

usage: triton_products.py DIRECTORY PRODUCT...

A product is written as in TritonTest.cpp, such as `sm90_bf16_TN_maps_64x128x32_4`, and goes to
DIRECTORY/PRODUCT.ptx. The first line there is a comment with the bytes of shared memory and then,
for each tensor map, its swizzle and its box. Without Triton, the exit status is 77.
"""

import os
import sys
from pathlib import Path

try:
    import triton
    import triton.language as tl
    from triton.backends.compiler import GPUTarget
except ImportError:
    sys.exit(77)


@triton.jit
def by_pointers(a, b, c, m, n, k, flips: tl.constexpr, tile: tl.constexpr, doubles: tl.constexpr):
    rows = (tl.program_id(0) * tile[0] + tl.arange(0, tile[0]))[:, None]
    columns = (tl.program_id(1) * tile[1] + tl.arange(0, tile[1]))[None, :]
    total = tl.zeros((tile[0], tile[1]), tl.float32)
    for start in range(0, k, tile[2]):
        across = start + tl.arange(0, tile[2])[None, :]
        down = start + tl.arange(0, tile[2])[:, None]
        in_a = across * m + rows if flips[0] else rows * k + across
        in_b = columns * k + down if flips[1] else down * n + columns
        left = tl.load(a + in_a, (rows < m) & (across < k), 0.0)
        right = tl.load(b + in_b, (down < k) & (columns < n), 0.0)
        total = tl.dot(left + left if doubles else left, right, total, input_precision="tf32")
    tl.store(c + rows * n + columns, total.to(c.dtype.element_ty), (rows < m) & (columns < n))


@triton.jit
def by_maps(a, b, c, m, n, k, flips: tl.constexpr, tile: tl.constexpr, doubles: tl.constexpr):
    row, column = tl.program_id(0) * tile[0], tl.program_id(1) * tile[1]
    total = tl.zeros((tile[0], tile[1]), tl.float32)
    for start in range(0, k, tile[2]):
        left = a.load([start, row]).T if flips[0] else a.load([row, start])
        right = b.load([column, start]).T if flips[1] else b.load([start, column])
        total = tl.dot(left + left if doubles else left, right, total, input_precision="tf32")
    c.store([row, column], total.to(c.dtype))


def compile_product(product):
    target, dtype, layout, feed, tile, warps, *extras = product.split("_")
    dtype = {"f16": "fp16", "bf16": "bf16", "tf32": "fp32"}[dtype]
    flips = tuple(letter == "T" for letter in layout)
    m, n, k = map(int, tile.split("x"))
    boxes = {"a": [k, m] if flips[0] else [m, k], "b": [n, k] if flips[1] else [k, n], "c": [m, n]}
    has_maps = feed == "maps"

    constants = {"flips": flips, "tile": (m, n, k), "doubles": "doubled" in extras}
    signature = {
        name: f"tensordesc<{dtype}{box}>" if has_maps else f"*{dtype}"
        for name, box in boxes.items()
    }
    signature |= dict.fromkeys("mnk", "i32") | dict.fromkeys(constants, "constexpr")
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(3 if has_maps else 0, 6)}
    kernel = triton.compile(
        triton.compiler.ASTSource(
            by_maps if has_maps else by_pointers, signature, constants, aligned
        ),
        GPUTarget("cuda", int(target.removeprefix("sm")), 32),
        {"num_warps": int(warps), "num_stages": 3, "ptx_version": 87, "enable_fp_fusion": True},
    )
    facts = [kernel.metadata.shared]
    for tensor_map in kernel.metadata.tensordesc_meta if has_maps else []:
        facts += [tensor_map["swizzle"], *tensor_map["block_size"]]
    return f"// {' '.join(map(str, facts))}\n{kernel.asm['ptx']}"


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    directory.mkdir(parents=True, exist_ok=True)
    os.environ["TRITON_CACHE_DIR"] = str(directory / "cache")
    os.environ["TRITON_DEFAULT_FP_FUSION"] = "1"
    for name in sys.argv[2:]:
        (directory / f"{name}.ptx").write_text(compile_product(name))
