"""What the kit checks and times. A new family goes here, in kernels.fuse and in references.py."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

Schedule = dict[str, int]

# The sizes of each function's parameters. A name in DYNAMIC is a run-time size in a norm's bundle.
FAMILIES = {
    "rms": {"x": "N D", "w": "D"},
    "layer": {"x": "N D", "gamma": "D", "beta": "D"},
    "add_rms": {"x": "N D", "residual": "N D", "w": "D"},
    "gated_rms": {"x": "N D", "z": "N D", "w": "D"},
    "row_softmax": {"x": "N D"},
    "dynamic_tanh": {"x": "N D", "alpha": "1", "gamma": "D", "beta": "D"},
    "rotary": {"x": "N D", "w": "D", "cosine": "D", "sine": "D"},
    "adaptive": {"x": "N T D", "scale": "N D", "shift": "N D"},
    "group_silu": {"x": "N C H W", "gamma": "C", "beta": "C"},
    "batch": {"x": "N C H W", "gamma": "C", "beta": "C"},
    "over_channels": {"x": "N C H W", "gamma": "C", "beta": "C"},
    "product": {"x": "N K", "w": "F K"},
    "linear_relu": {"x": "N K", "w": "K F", "b": "F"},
    "linear_gelu": {"x": "N K", "w": "F K", "b": "F"},
    "rms_linear": {"x": "N K", "g": "K", "w": "F K"},
    "gated": {"x": "N K", "gate": "F K", "up": "F K"},
    "attend": {"q": "N H T E", "k": "N G S E", "v": "N G S E"},
    "attend_causally": {"q": "N H T E", "k": "N G S E", "v": "N G S E"},
    "stream": {"x": "T D", "gamma": "D", "beta": "D"},
    "stream_one_count": {"x": "T D", "gamma": "D", "beta": "D"},
}
# The states that follow those parameters, each with its sizes and its first value.
STATES = {
    "stream": {"m": ("D", 0), "v": ("D", 1), "seen": ("D", 8)},
    "stream_one_count": {"m": ("D", 0), "v": ("D", 1), "seen": ("1", 8)},
}
ROW_FAMILIES = [name for name, shapes in FAMILIES.items() if shapes.get("x") == "N D"]
IMAGE_FAMILIES = [name for name, shapes in FAMILIES.items() if shapes.get("x") == "N C H W"]
PRODUCT_FAMILIES = [name for name, shapes in FAMILIES.items() if shapes.get("x") == "N K"]
ATTENTION_FAMILIES = [name for name, shapes in FAMILIES.items() if "q" in shapes]
DYNAMIC = {"N"}

# The overrides that are timed beside the compiler's own choice, up to each width; 0 is for images.
CANDIDATES: dict[int, list[Schedule]] = {
    0: [{"steps": 2}, {"steps": 8}],
    1024: [{"steps": 1}, {"steps": 4}],
    16384: [{"shared": 0}, {"blocks": 2, "stages": 2}],
    262144: [{"block_threads": 512}, {"stages": 3}],
}
PRODUCT_CANDIDATES: list[Schedule] = [{"wgmma": 0}, {"multicast": 1}, {"tile": 128}]
TUNED_PRODUCTS = ("product", "linear_relu")
ATTENTION_CANDIDATES: list[Schedule] = [{"wgmma": 0}, {"tile": 64}]
DECODING_CANDIDATES: list[Schedule] = [{"splits": 1}, {"splits": 8}]
SCAN_CANDIDATES: list[Schedule] = [{"steps": 16}, {"block_threads": 32}]
TIMED_WIDTHS = (128, 256, 768, 1024, 2048, 4096, 8192, 16384, 65536, 262144)
TIMED_ELEMENTS = 1 << 26


@dataclass(frozen=True)
class Case:
    function: str
    dtype: str
    sizes: dict[str, int]
    is_timed: bool = False
    # Every tensor starts this many elements past an aligned address.
    offset: int = 0
    is_channels_last: bool = False
    is_tf32: bool = False

    @property
    def is_attention(self) -> bool:
        return self.function in ATTENTION_FAMILIES

    @property
    def is_decoding(self) -> bool:
        """One query, which is bound by reading the cache."""
        return self.is_attention and self.sizes["T"] == 1

    @property
    def has_products(self) -> bool:
        return self.function in PRODUCT_FAMILIES or self.is_attention

    @property
    def are_weights_transposed(self) -> bool:
        return "F K" in FAMILIES[self.function].values()

    @property
    def can_be_small(self) -> bool:
        """A product's schedule is for its sizes, so they cannot shrink; nor can a stream's."""
        return not ((self.has_products or self.states) and self.is_timed)

    @property
    def states(self) -> dict[str, tuple[int, float]]:
        """By parameter: its length and its first value."""
        return {
            name: (self.sizes.get(size) or int(size), start)
            for name, (size, start) in STATES.get(self.function, {}).items()
        }

    @property
    def precision(self) -> str:
        return "tf32" if self.is_tf32 else self.dtype

    @property
    def name(self) -> str:
        shape = "x".join(map(str, self.sizes.values()))
        marks = ("-odd" if self.offset else "") + ("-last" if self.is_channels_last else "")
        return f"{self.function}-{shape}-{self.precision}{marks}"

    @property
    def schedules(self) -> list[Schedule]:
        if not self.is_timed:
            return [{}]
        if self.states:
            return [{}, *SCAN_CANDIDATES]
        if self.is_attention:
            candidates = DECODING_CANDIDATES if self.is_decoding else ATTENTION_CANDIDATES
            return [{}, *(candidates if self.dtype == "bf16" else [])]
        if self.has_products:
            is_large = self.dtype == "bf16" and self.sizes["N"] >= 4096
            return [
                {},
                *(PRODUCT_CANDIDATES if is_large and self.function in TUNED_PRODUCTS else []),
            ]
        width = self.sizes.get("D", 0)
        return [{}, *next(found for most, found in CANDIDATES.items() if width <= most)]

    def shapes(self, most_elements: int | None = None) -> dict[str, list[int]]:
        """By parameter. With `most_elements`, the run-time sizes shrink to about fit."""
        sizes = dict(self.sizes)
        if most_elements and not self.has_products:
            each = math.prod(size for name, size in sizes.items() if name not in DYNAMIC)
            for name in DYNAMIC & set(sizes):
                least = 3 if each <= max(TIMED_WIDTHS) else 1
                sizes[name] = min(sizes[name], max(least, most_elements // each))
        return {
            parameter: [sizes[size] if size in sizes else int(size) for size in axes.split()]
            for parameter, axes in FAMILIES[self.function].items()
        }

    def types(self) -> list[str]:
        """The arguments of `normfuse compile`."""
        dynamic = () if self.has_products else DYNAMIC
        sizes = {name: "?" if name in dynamic else size for name, size in self.sizes.items()}
        layouts = {"x": ":channels_last"} if self.is_channels_last else {}
        return [
            f"{parameter}="
            + "".join(f"{sizes.get(s, s)}x" for s in axes.split())
            + self.dtype
            + layouts.get(parameter, "")
            for parameter, axes in FAMILIES[self.function].items()
        ] + [f"{name}={length}x{self.dtype}" for name, (length, _) in self.states.items()]

    def bundle(self, schedule: Schedule) -> str:
        return f"bundles/{self.name}.{label_of(schedule)}.nfb.gz"


def label_of(schedule: Schedule) -> str:
    return ",".join(f"{key}={value}" for key, value in schedule.items()) or "default"


def _rows(function: str, dtype: str, rows: int, width: int, offset: int = 0) -> Case:
    return Case(function, dtype, {"N": rows, "D": width}, offset=offset)


def _timed(function: str, dtype: str, width: int) -> Case:
    return Case(function, dtype, {"N": TIMED_ELEMENTS // width, "D": width}, is_timed=True)


def _images(function: str, dtype: str, *shape: int, is_timed: bool = False) -> list[Case]:
    sizes = dict(zip("NCHW", shape, strict=True))
    return [Case(function, dtype, sizes, is_timed, is_channels_last=last) for last in (False, True)]


def _product(function: str, precision: str, *shape: int, is_timed: bool = False) -> Case:
    sizes, is_tf32 = dict(zip("NKF", shape, strict=True)), precision == "tf32"
    return Case(function, "f32" if is_tf32 else precision, sizes, is_timed, is_tf32=is_tf32)


def _attention(function: str, precision: str, *shape: int, is_timed: bool = False) -> Case:
    sizes, is_tf32 = dict(zip("NHGTSE", shape, strict=True)), precision == "tf32"
    return Case(function, "f32" if is_tf32 else precision, sizes, is_timed, is_tf32=is_tf32)


CASES = [
    *(_rows(function, "bf16", 2051, 768) for function in ROW_FAMILIES),
    *(_rows(f, "f32", 301, 78 if f == "rotary" else 77) for f in ROW_FAMILIES),
    *(case for function in IMAGE_FAMILIES for case in _images(function, "f32", 3, 96, 9, 7)),
    Case("adaptive", "f32", {"N": 3, "T": 37, "D": 200}),
    *(_rows(function, "f16", 517, 1024, offset=1) for function in ("rms", "layer", "add_rms")),
    *(_rows("rms", "f32", 70001, width) for width in (7, 24)),
    *(_rows(f, "f32", 5, width) for f in ("rms", "layer") for width in (4099, 70000)),
    _rows("layer", "f64", 33, 520),
    *(_timed(function, "bf16", width) for function in ("rms", "layer") for width in TIMED_WIDTHS),
    *(_timed(function, "f32", 4096) for function in ("rms", "layer")),
    *(_timed(function, "bf16", 4096) for function in ("add_rms", "gated_rms", "dynamic_tanh")),
    _timed("rotary", "bf16", 128),
    Case("adaptive", "bf16", {"N": 64, "T": 1024, "D": 1152}, is_timed=True),
    *_images("group_silu", "bf16", 48, 320, 64, 64, is_timed=True),
    *_images("batch", "bf16", 128, 128, 56, 56, is_timed=True),
    _images("over_channels", "bf16", 96, 192, 56, 56, is_timed=True)[0],
    *(_product(function, "bf16", 136, 192, 264) for function in ("linear_relu", "gated")),
    *(_product("linear_relu", precision, 37, 67, 131) for precision in ("f32", "tf32", "f16")),
    _product("rms_linear", "bf16", 3, 256, 200),
    *(_product(function, "bf16", 4096, 4096, 4096, is_timed=True) for function in PRODUCT_FAMILIES),
    *(_product("product", each, 4096, 4096, 4096, is_timed=True) for each in ("f32", "tf32")),
    *(_product("product", "bf16", 8192, *w, is_timed=True) for w in ((768, 3072), (3072, 768))),
    _product("product", "bf16", 2048, 1024, 1024, is_timed=True),
    _product("linear_relu", "bf16", 8192, 768, 3072, is_timed=True),
    _product("linear_relu", "bf16", 65536, 256, 512, is_timed=True),
    *(_product("rms_linear", "bf16", rows, 4096, 4096, is_timed=True) for rows in (1, 16)),
    *(_attention("attend_causally", each, 1, 4, 2, 75, 75, 40) for each in ("f16", "f32", "tf32")),
    _attention("attend", "bf16", 2, 2, 2, 37, 131, 21),
    _attention("attend", "bf16", 1, 4, 1, 1, 700, 64),
    *(
        _attention(function, "bf16", 2, 16, 16, 4096, 4096, width, is_timed=True)
        for function in ATTENTION_FAMILIES
        for width in (64, 128)
    ),
    _attention("attend_causally", "f16", 4, 32, 8, 1000, 1000, 80, is_timed=True),
    _attention("attend_causally", "f32", 2, 16, 16, 2048, 2048, 64, is_timed=True),
    *(_attention("attend", "bf16", batch, 32, 8, 1, 8192, 128, is_timed=True) for batch in (1, 16)),
    *(Case(f, "f32", {"T": steps, "D": 700}) for f in STATES for steps in (1, 21)),
    Case("stream", "f64", {"T": 21, "D": 77}),
    Case("stream", "f32", {"T": 512, "D": 1024}, is_timed=True),
    Case("stream", "f32", {"T": 128, "D": 262144}, is_timed=True),
]


def select(pattern: str) -> list[Case]:
    return [case for case in CASES if re.search(pattern, case.name)]
