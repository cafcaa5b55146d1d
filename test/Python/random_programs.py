"""Seeded programs that mix views, broadcasts, reductions and products, with their arguments."""

import __future__

import math
import random
from dataclasses import dataclass

import numpy as np
from formulas import NUMPY

SMALL_SIZES = (1, 2, 3, 4, 6, 8, 12, 17, 32, 70)
LARGE_SIZES = (130, 1100, 4099, 280_000)
MOST_ELEMENTS = 600_000
UNARY = ("tanh({})", "silu({})", "{0} * {0} * 0.5", "-{}", "sigmoid({}) + 1", "sin({})")
NORMS = (
    "{0} * rsqrt(mean({0} * {0}, {1}, keepdims=True) + 0.1)",
    "({0} - mean({0}, {1}, keepdims=True)) * rsqrt(var({0}, {1}, keepdims=True) + 0.1)",
    "{0} / (max({0} * {0}, {1}, keepdims=True) + 1)",
    "{0} * softmax({0}, {1})",
)


@dataclass(frozen=True)
class Axis:
    text: str
    size: int


@dataclass(frozen=True)
class Variable:
    name: str
    axes: tuple[Axis, ...]


ONE = Axis("1", 1)


def listed(items):
    return "(" + "".join(f"{item}, " for item in items) + ")"


class Program:
    """`source` defines `f`, and `arguments` fit it."""

    def __init__(self, seed, most_elements=MOST_ELEMENTS, with_products=False):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.lines, self.parameters, self.arguments = [], [], {}
        self.named = self.draw_axes(most_elements)
        self.variables = [self.parameter(self.named)]
        steps = self.plain_steps() + (self.product_steps() * 2 if with_products else ())
        for _ in range(self.random.randint(2, 6)):
            self.take_one_of(steps)
        self.finish([result.name for result in self.draw_results()])

    def plain_steps(self):
        steps = (self.unary, self.combine, self.weigh, self.weigh, self.normalise, self.normalise)
        return (
            *steps,
            self.group,
            self.group,
            self.reduce,
            self.transpose,
            self.merge,
            self.rotate,
        )

    def product_steps(self):
        return self.project, self.dense, self.gate, self.attend, self.from_left

    def take_one_of(self, steps):
        recent = self.random.random() < 0.85
        x = self.variables[-1] if recent else self.random.choice(self.variables)
        self.variables.append(self.random.choice(steps)(x) if x.axes else self.unary(x))

    def draw_results(self):
        others = min(self.random.randint(0, 2), len(self.variables))
        return [self.variables[-1], *self.random.sample(self.variables, others)]

    def finish(self, results):
        self.lines.append("return " + ", ".join(results))
        self.source = "\n    ".join([f"def f({', '.join(self.parameters)}):", *self.lines]) + "\n"

    def in_numpy(self, arguments):
        scope = {**NUMPY, **{axis.text: axis.size for axis in self.named}}
        exec(compile(self.source, "<f>", "exec", __future__.annotations.compiler_flag), scope)
        results = scope["f"](**arguments)
        return results if isinstance(results, tuple) else (results,)

    def most_values(self):
        return max(math.prod(axis.size for axis in v.axes) for v in self.variables)

    def draw_axes(self, most_elements):
        while True:
            sizes = self.random.choices(SMALL_SIZES, k=self.random.randint(1, 4))
            if self.random.random() < 0.4:
                sizes[self.random.randrange(len(sizes))] = self.random.choice(LARGE_SIZES)
            if math.prod(sizes) <= most_elements:
                return tuple(map(Axis, "ABCD", sizes))

    def parameter(self, axes):
        name = f"p{len(self.parameters)}"
        self.parameters.append(f"{name}: Tensor[{listed(axis.text for axis in axes)}]")
        order = list(range(len(axes)))
        if self.random.random() < 0.5:
            self.random.shuffle(order)
        step = 2 if axes and self.random.random() < 0.1 else 1
        shape = [axes[i].size * (step if i == order[-1] else 1) for i in order]
        memory = np.asarray(self.numbers.standard_normal(shape))
        self.arguments[name] = (memory[..., ::step] if axes else memory).transpose(
            np.argsort(order)
        )
        return Variable(name, tuple(axes))

    def assign(self, text, axes):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return Variable(name, tuple(axes))

    def some_axes(self, x):
        return sorted(self.random.sample(range(len(x.axes)), self.random.randint(1, len(x.axes))))

    def reshaped(self, x, axes):
        return self.assign(f"reshape({x.name}, {listed(axis.text for axis in axes)})", axes)

    def unary(self, x):
        return self.assign(self.random.choice(UNARY).format(x.name), x.axes)

    def combine(self, x):
        def broadcasts(y):
            return len(y.axes) == len(x.axes) and all(
                a in (b, ONE) for a, b in zip(y.axes, x.axes, strict=True)
            )

        y = self.random.choice(list(filter(broadcasts, self.variables)))
        return self.assign(f"{x.name} {self.random.choice('+*')} tanh({y.name})", x.axes)

    def weigh(self, x):
        kept = [axis in self.named and self.random.random() < 0.5 for axis in x.axes]
        w = self.parameter([axis for axis, keeps in zip(x.axes, kept, strict=True) if keeps])
        index = ", ".join(":" if keeps else "None" for keeps in kept)
        return self.assign(f"{x.name} {self.random.choice('+*')} {w.name}[{index}]", x.axes)

    def normalise(self, x, axes=None):
        return self.assign(
            self.random.choice(NORMS).format(x.name, listed(axes or self.some_axes(x))), x.axes
        )

    def group(self, x):
        """Normalises over a part of one axis, and some axes after it."""
        at = self.random.randrange(len(x.axes))
        whole = x.axes[at]
        count = self.random.choice([n for n in (1, 2, 3, 4) if whole.size % n == 0])
        parts = Axis(str(count), count), Axis(f"({whole.text}) // {count}", whole.size // count)
        split = self.reshaped(x, (*x.axes[:at], *parts, *x.axes[at + 1 :]))
        end = self.random.choice([at + 2, len(split.axes)])
        return self.reshaped(self.normalise(split, range(at + 1, end)), x.axes)

    def reduce(self, x):
        axes, keeps = self.some_axes(x), self.random.random() < 0.6
        kind = self.random.choice(["mean", "mean", "var", "max", "min"])
        left = [
            ONE if i in axes else axis for i, axis in enumerate(x.axes) if keeps or i not in axes
        ]
        return self.assign(f"{kind}({x.name}, {listed(axes)}, keepdims={keeps})", left)

    def transpose(self, x):
        order = self.random.sample(range(len(x.axes)), len(x.axes))
        return self.assign(f"transpose({x.name}, {listed(order)})", [x.axes[i] for i in order])

    def merge(self, x):
        if len(x.axes) < 2:
            return self.unary(x)
        at = self.random.randrange(len(x.axes) - 1)
        a, b = x.axes[at : at + 2]
        joined = Axis(f"({a.text}) * ({b.text})", a.size * b.size)
        return self.reshaped(x, (*x.axes[:at], joined, *x.axes[at + 2 :]))

    def rotate(self, x):
        at = self.random.randrange(len(x.axes))
        before, half = ":, " * at, f"({x.axes[at].text}) // 2"
        choice = self.random.random()
        if choice < 0.15 and x.axes[at].size > 1:
            start, step = self.random.randrange(2), self.random.randint(2, 3)
            count = Axis(
                f"(({x.axes[at].text}) + {step - 1 - start}) // {step}",
                len(range(start, x.axes[at].size, step)),
            )
            return self.assign(
                f"{x.name}[{before}{start}::{step}]", (*x.axes[:at], count, *x.axes[at + 1 :])
            )
        if choice < 0.3:
            return self.assign(f"{x.name}[{before}::-1]", x.axes)
        if choice < 0.5:
            doubled = Axis(f"2 * ({x.axes[at].text})", 2 * x.axes[at].size)
            return self.assign(
                f"concat(({x.name}, tanh({x.name})), {at})",
                (*x.axes[:at], doubled, *x.axes[at + 1 :]),
            )
        if choice < 0.7 and x.axes[at].size % 2 == 0:
            gated = f"silu({x.name}[{before}:{half}]) * {x.name}[{before}{half}:]"
            return self.assign(
                gated, (*x.axes[:at], Axis(half, x.axes[at].size // 2), *x.axes[at + 1 :])
            )
        halves = f"-{x.name}[{before}{half}:], {x.name}[{before}:{half}]"
        return self.assign(f"concat(({halves}), {at})", x.axes)

    def weight_for(self, axis, columns):
        """The text of a matrix that keeps values near 1; None if `axis` has no name."""
        if axis not in self.named:
            return None
        if self.random.random() < 0.5:
            return f"({self.parameter([axis, columns]).name} * {axis.size**-0.5})"
        return f"({self.parameter([columns, axis]).name} * {axis.size**-0.5}).T"

    def project(self, x):
        columns = self.random.choice(self.named)
        if x.axes[-1] not in self.named:
            return self.attend(x)
        if self.random.random() < 0.2:
            return self.assign(f"tanh({x.name} @ {self.parameter(x.axes[-1:]).name})", x.axes[:-1])
        w = self.weight_for(x.axes[-1], columns)
        return self.assign(f"{x.name} @ {w}", (*x.axes[:-1], columns))

    def dense(self, x):
        y = self.project(x)
        y = self.weigh(y) if y.axes else y
        activation = self.random.choice(["relu({})", "relu({})", "gelu({})", "leaky_relu({})"])
        return self.assign(activation.format(y.name + " + 0.01"), y.axes)

    def gate(self, x):
        columns = self.random.choice(self.named)
        if x.axes[-1] not in self.named:
            return self.from_left(x)
        a, b = (self.weight_for(x.axes[-1], columns) for _ in range(2))
        return self.assign(f"silu({x.name} @ {a}) * ({x.name} @ {b})", (*x.axes[:-1], columns))

    def from_left(self, x):
        if len(x.axes) < 2 or x.axes[-2] not in self.named:
            return self.unary(x)
        rows = self.random.choice(self.named)
        w = self.weight_for(x.axes[-2], rows)
        return self.assign(f"{w}.T @ {x.name}", (*x.axes[:-2], rows, x.axes[-1]))

    def attend(self, x):
        if len(x.axes) < 2:
            return self.unary(x)
        order = [*range(len(x.axes) - 2), -1, -2]
        flipped = f"transpose({x.name}, {listed(order)})"
        scores = f"tanh({x.name} @ {flipped} / {x.axes[-1].size})"
        return self.assign(f"{scores} @ {x.name} / {x.axes[-2].size}", x.axes)
