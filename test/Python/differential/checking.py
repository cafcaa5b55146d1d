"""Holds one generated call to the interpreter, and the interpreter to finite differences."""

import re
from contextlib import suppress
from functools import cached_property, partial

import ml_dtypes
import numpy as np

import normfuse as nf
from normfuse import _core

from . import card
from .programs import WholeProgram
from .values import DTYPES, Values

# Of the arithmetic, beside an element's size and that of the others.
BOUNDS = {"f32": 1e-4, "f64": 1e-10}
# A value may lie so near a kink or a rounding that f32 and f64 part. A fault shows every time.
ATTEMPTS = 4
# The last is enough for most of the elements that tie for a `max` to win it once.
NUDGES = (8, 32, 128)
STEPS = (1e-6, 1e-8)
CPU_OVERRIDES = {
    "lanes": (4, 8, 16),
    "unroll": (1, 2, 8),
    "band": (1, 2, 4),
    "keep": (0, 1),
    "transpose": (0, 1),
    "stream": (0, 1),
    "grain": (1, 100),
    "few_rows": (0, 16),
    "block_depth": (8, 50),
    "split_depth": (0, 1),
}
GPU_OVERRIDES = {
    "steps": (1, 2, 8),
    "block_threads": (32, 128, 512),
    "cluster": (1, 2, 4),
    "shared": (0, 1),
    "stream": (0, 1),
    "persistent": (0, 1),
    "stages": (1, 2, 4),
    "tile": (16, 32, 64, 128, 192, 256),
    "splits": (1, 3),
    "wgmma": (0, 1),
    "multicast": (0, 1),
    "alternate": (0, 1),
}


class Disagreement(Exception):
    pass


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def is_float(value):
    return isinstance(value, np.ndarray) and value.dtype.kind not in "bi"


def widened(arguments):
    return {name: a.astype(np.float64) if is_float(a) else a for name, a in arguments.items()}


def root_mean_square(values):
    finite = values[np.isfinite(values)]
    return float(np.sqrt(np.mean(np.square(finite)))) if finite.size else 0.0


def floor_of_gradient(gradient, gradients, most_values):
    """A gradient has the errors of all its terms, however far they cancel. If they cancel to 0,
    the largest gradient shows their size, as it does in `normfuse check`.
    """
    floor = 0.3 * (most_values / max(gradient.size, 1)) ** 0.5
    largest = max(map(root_mean_square, gradients))
    return max(floor, largest) if 0 < root_mean_square(gradient) < 1e-12 * largest else floor


def last_place(dtype):
    return 0 if np.dtype(dtype).kind in "bi" else float(ml_dtypes.finfo(dtype).eps)


class Call:
    def __init__(self, recipe, device):
        self.recipe, self.device, self.program = recipe, device, WholeProgram(recipe)
        rng, odd = recipe.random_for("call"), recipe.oddities
        kinds = {name: each.kind for name, each in self.program.arguments.items()}
        self.caches = [name for name, kind in kinds.items() if kind == "Cache"]
        self.written = [name for name, kind in kinds.items() if kind in ("State", "Cache")]
        wanted = [name for name, kind in kinds.items() if kind == "Tensor"]
        if "some gradients" in odd:
            wanted = rng.sample(wanted, rng.randint(1, len(wanted)))
        # Where a NaN goes in a gradient depends on how its terms are arranged.
        self.wanted = [name for name in kinds if name in wanted + self.caches and "nan" not in odd]
        self.added = [
            name for name in self.wanted if "added gradients" in odd or name in self.caches
        ]
        choices = CPU_OVERRIDES if device == "cpu" else GPU_OVERRIDES
        names = recipe.random_for("overrides").sample(list(choices), 3 * ("overrides" in odd))
        self.overrides = {name: recipe.random_for(name).choice(choices[name]) for name in names}
        self.threads = recipe.random_for("threads").choice([2, 3, 7]) if "threads" in odd else 1

    @cached_property
    def kernel(self):
        return nf.parse(self.program.source).f

    def interpret(self, arguments, cotangents=()):
        """The results and updated states, and the gradients."""
        wanted = sum(1 << i for i, name in enumerate(arguments) if name in self.wanted)
        given = tuple(arguments.values()), tuple(cotangents), wanted if cotangents else 0
        lists = _core.interpret(self.kernel._compiled, self.kernel, *given)
        return [[np.frombuffer(data).reshape(shape) for shape, data in each] for each in lists]

    def cotangents(self, values, results):
        rng, is_mask = (
            self.recipe.random_for("cotangents"),
            [">" in r for r in self.program.results],
        )
        drops = "some gradients" in self.recipe.oddities
        return [
            None
            if mask or (drops and i > 0 and rng.random() < 0.4)
            else values.cotangent(i, r.shape)
            for i, (mask, r) in enumerate(zip(is_mask, results, strict=False))
        ]

    def run(self, kernel, arguments, cotangents):
        """Every output by its label, in the interpreter's order."""
        send, fetch = (card.upload, card.download) if self.device == "cuda" else [lambda a: a] * 2
        given = {name: send(value) for name, value in arguments.items()}
        results, pullback = nf.vjp(kernel, *given.values(), wrt=self.wanted)
        found = {f"result {index}": fetch(result) for index, result in enumerate(as_list(results))}
        found |= {f"new {name}": fetch(given[name]) for name in self.updated()}
        if self.wanted:
            starts = {name: 0 if name in self.caches else 0.5 for name in self.added}
            into = {
                name: send(np.full(arguments[name].shape, start, self.sum_type()))
                for name, start in starts.items()
            }
            gradients = pullback(*map(send, cotangents), into=into)
            for name in self.wanted:
                gradient = fetch(gradients[name])
                found[f"gradient of {name}"] = gradient - starts[name] if name in into else gradient
        return found

    def sum_type(self):
        return np.float64 if self.recipe.dtype == "f64" else np.float32

    def updated(self):
        return [name for name in self.written if name not in self.program.only_read]

    def compare(self, kernel, attempt, nudges=0):
        values = Values(self.recipe, attempt)
        arguments = values.arguments(self.program)
        cotangents = self.cotangents(values, self.interpret(arguments)[0])
        results, gradients = self.interpret(arguments, cotangents if self.wanted else ())
        exact = results + gradients
        # How far a 16-bit product's roundings move each tensor, which another order may do anew.
        rounding = max((last_place(DTYPES[each]) for each in self.program.roundings), default=0)
        noises = [None] * len(exact)
        if rounding > BOUNDS["f32"]:
            wide = self.interpret(widened(arguments), cotangents if self.wanted else ())
            noises = [
                root_mean_square(a - b) for a, b in zip(exact, wide[0] + wide[1], strict=True)
            ]
        most = max(self.program.most_values(), *(each.size for each in exact))
        found = self.run(kernel, arguments, cotangents)
        jumps = [np.zeros(each.shape) for each in exact]
        for _ in range(nudges):
            near = {name: values.nudged(a) if is_float(a) else a for name, a in arguments.items()}
            moved = self.interpret(near, cotangents if self.wanted else ())
            for jump, a, b in zip(jumps, exact, moved[0] + moved[1], strict=True):
                np.fmax(jump, np.abs(a - b), out=jump)
        for (label, got), want, noise, jump in zip(
            found.items(), exact, noises, jumps, strict=True
        ):
            floor = floor_of_gradient(want, gradients, most) if "gradient" in label else 0.3
            self.judge(label, got, want, floor, noise, rounding, jump)

    def judge(self, label, got, want, floor, noise, rounding, jump):
        if got.shape != want.shape:
            raise Disagreement(f"{label} has the shape {got.shape}, not {want.shape}")
        own, got = last_place(got.dtype), got.astype(np.float64)
        is_finite = np.isfinite(want)
        if not np.array_equal(got[~is_finite], want[~is_finite], equal_nan=True):
            raise Disagreement(f"{label} lacks a NaN or an infinity")
        got, want = got[is_finite], want[is_finite]
        error, typical = np.abs(got - want), root_mean_square(want) + floor
        bound = BOUNDS["f64" if self.recipe.dtype == "f64" else "f32"]
        allowed = (own + bound) * np.abs(want) + (own / 64 + bound) * typical
        allowed += 4 * jump[is_finite]
        if noise is not None:
            allowed += 4 * rounding * (np.abs(want) + typical) + 8 * noise * np.log(want.size + 2)
        if not (error <= allowed).all():
            at = np.argmin(np.nan_to_num(allowed - error, nan=-np.inf))
            raise Disagreement(
                f"{label} is off in {np.sum(~(error <= allowed))} of {want.size} elements; "
                f"element {at} is {got[at]:.9g}, not {want[at]:.9g}"
            )

    def compare_beside_kinks(self, kernel, attempt):
        """Attention rounds its weights in another order than the interpreter, so a kink after it
        can part the two on every set of numbers. The interpreter then jumps at the same elements
        if its arguments move by one in their last place.
        """
        is_last = attempt == ATTEMPTS - 1
        *fewer, most = (0, *NUDGES) if is_last and self.program.has_attention else (0,)
        for nudges in fewer:
            with suppress(Disagreement):
                return self.compare(kernel, attempt, nudges)
        return self.compare(kernel, attempt, most)

    def compare_with_differences(self, attempt):
        values = Values(self.recipe, attempt)
        # Repeated and 16-bit numbers tie, and a function is not smooth there.
        arguments = widened(values.arguments(self.program))
        for name in self.wanted:
            arguments[name] = np.asarray(
                arguments[name] + 0.01 * values.normal(arguments[name].shape)
            )
        cotangents = self.cotangents(values, self.interpret(arguments)[0])
        gradients = self.interpret(arguments, cotangents)[1]
        directions = {name: values.normal(arguments[name].shape) for name in self.wanted}
        pairs = list(zip(gradients, directions.values(), strict=True))
        slope = sum(np.sum(gradient * direction) for gradient, direction in pairs)
        length = np.sqrt(sum(np.sum(np.square(gradient)) for gradient in gradients))

        def slope_by(step):
            above, below = (
                self.interpret(
                    arguments | {n: np.asarray(arguments[n] + s * d) for n, d in directions.items()}
                )[0]
                for s in (step, -step)
            )
            terms = zip(cotangents, above, below, strict=False)
            rise = sum(np.sum(g.astype(float) * (a - b)) for g, a, b in terms if g is not None)
            return rise / (2 * step)

        found = []
        for step in STEPS:
            found.append(slope_by(step))
            if not np.isfinite(found[-1]) or abs(found[-1] - slope) <= 1e-5 * (length + 1):
                return
        raise Disagreement(f"the interpreter's slope is {slope}, but differences give {found}")

    def kernels(self):
        """Fused and unfused, by name."""
        for name, schedule in (("fused", {}), ("unfused", {"fuse": 0})):
            kernel = nf.parse(
                self.program.source, self.device, schedule=self.overrides | schedule
            ).f
            if "lean tape" in self.recipe.oddities:
                kernel = kernel.with_tape(recompute=self.kept_products())
            yield name, kernel

    def kept_products(self):
        arguments = Values(self.recipe, 0).arguments(self.program)
        kept = {entry.label for entry in self.kernel.explain(**arguments).tape}
        return sorted(kept & set(re.findall(r"(\w+) = .*@", self.program.source)))

    def describe(self):
        lines = [self.program.source]
        for name, value in Values(self.recipe, 0).arguments(self.program).items():
            is_array = isinstance(value, np.ndarray)
            lines.append(
                f"{name}: {value.dtype} {value.shape}, strides {value.strides}"
                if is_array
                else f"{name} = {value}"
            )
        lines.append(f"wrt {self.wanted}, overrides {self.overrides}, {self.threads} threads")
        return "\n".join([*lines, repr(self.recipe)])


def insist(name, comparison):
    for attempt in range(ATTEMPTS):
        try:
            return comparison(attempt)
        except Disagreement as error:
            last = error
    raise Disagreement(f"{name}: {last}")


def check(recipe, device):
    """Raises Disagreement or nf.Error."""
    call = Call(recipe, device)
    nf.set_num_threads(call.threads)
    try:
        with np.errstate(all="ignore"):
            for name, kernel in call.kernels():
                insist(name, partial(call.compare_beside_kinks, kernel))
            if call.program.is_differentiable and call.wanted and "ties" not in recipe.oddities:
                insist("finite differences", call.compare_with_differences)
    except nf.Error as error:
        if not (0 in recipe.sizes and "has no value over an empty axis" in str(error)):
            raise
    finally:
        nf.set_num_threads(None)
