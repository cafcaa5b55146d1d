"""Writes the program of a recipe. Every step keeps values near 1 and is well conditioned."""

import math
import random
from dataclasses import dataclass

from random_programs import ONE, Axis, Program, Variable, listed

MOST_RANK = 5
MOST_VALUES = 700_000
MOST_PRODUCT_TERMS = 8_000_000
# Among more computed values, one would often round the other way in f64.
MOST_ROUNDED = 500
SMOOTH = (
    "exp(tanh({0}))",
    "exp(-{0} * {0})",
    "log({0} * {0} + 0.5)",
    "sqrt({0} * {0} + 0.5)",
    "erf({0})",
    "cos({0})",
    "gelu({0})",
    "gelu({0}, approximate='tanh')",
    "1 / ({0} * {0} + 1)",
    "({0} * {0} + 1) ** -0.7",
    "tanh({0}) ** 3",
    "(sigmoid({0}) + 0.5) ** -2",
    "2 ** sin({0})",
    "{0} / 3 - 0.2",
    "softplus({0})",
    "scaled({0})",
    "scaled({0}, None, times=0)",
    "where(isfinite({0}), {0}, 0)",
)
KINKED = (
    "relu({0})",
    "abs({0})",
    "leaky_relu({0}, 0.2)",
    "clip({0}, -0.5, 1)",
    "clip({0}, max=0.5)",
    "maximum({0}, 0.5)",
    "{0} * ({0} > 0)",
    "where(({0} >= -0.5) & ~({0} > 1), {0}, 0.25 * {0})",
    "where(({0} < 0) ^ ({0} <= 1), exp(-{0} * {0}), {0})",
)
PAIRS = (
    "{0} - {1}",
    "{0} * {1}",
    "{0} / ({1} * {1} + 0.5)",
    "(sigmoid({0}) + 0.5) ** tanh({1})",
    "maximum({0}, {1})",
    "minimum({1}, {0})",
    "clip({0}, -abs({1}) - 0.5, 1)",
    "where(({0} > {1}) | ({1} == 2), {0}, {1} * 0.5)",
)
HELPERS = {
    "softplus(": """
def softplus_gradient(dy: Tensor[...], x: Tensor[...]):
    return dy * sigmoid(x)

@custom_gradient(softplus_gradient)
def softplus(x: Tensor[...]):
    return log(1 + exp(clip(x, -30, 30))) + relu(x - 30)
""",
    "scaled(": """
def scaled(x: Tensor[...], w: Tensor[...] | None = None, times: int = 2):
    for i in range(times):
        x = x + tanh(x) / (i + 2)
    return x if w is None else x * w
""",
}


@dataclass(frozen=True)
class Parameter:
    # `Tensor`, `Bool`, `Int`, `State` or `Cache`, or the annotation of a scalar.
    kind: str
    shape: tuple[int, ...] = ()
    # A scalar's value, or the end of the range of an `Int`.
    value: object = None


def count_of(axes):
    return math.prod(axis.size for axis in axes)


def fixed(size):
    return Axis(str(size), size)


class WholeProgram(Program):
    """Adds the rest of the language to the steps that NumPy can run too."""

    def __init__(self, recipe):
        self.recipe, self.lines, self.parameters, self.arguments = recipe, [], [], {}
        # Whether finite differences of the results give the gradients.
        self.is_differentiable = True
        # The types to which the source itself rounds computed values.
        self.roundings = set()
        self.has_attention = False
        # The states that no line updates.
        self.only_read = set()
        self.named = tuple(map(Axis, "ABCD", recipe.sizes))
        self.variables = [self.parameter(self.named)]
        own = (self.smooth, self.kinked, self.pair, self.mask, self.scalar, self.total, self.norm)
        own += (self.channel_norm, self.index, self.position, self.stack, self.gather, self.loss)
        own += (
            self.dropout,
            self.cast,
            self.stop,
            self.update,
            self.loop,
            self.stream,
            self.append,
        )
        steps = (*own, self.pair, self.norm, self.attention, self.attention, self.softmax_product)
        for seed in recipe.steps:
            self.random = random.Random(seed)
            self.try_step(steps + self.plain_steps() + self.product_steps())
        self.random = recipe.random_for("results")
        self.results = [self.as_result(result) for result in self.draw_results()]
        self.finish(self.results)
        helpers = (text for call, text in HELPERS.items() if call in self.source)
        self.source = "\n".join([*helpers, self.source]).lstrip()

    def try_step(self, steps):
        """A step that comes out too large is taken back."""
        kept = list(self.lines), list(self.parameters), dict(self.arguments), list(self.variables)
        self.take_one_of(steps)
        made = self.variables[-1].axes
        sizes = [count_of(made), *(math.prod(each.shape) for each in self.arguments.values())]
        if len(made) > MOST_RANK or max(sizes) > MOST_VALUES or len(self.parameters) > 40:
            self.lines, self.parameters, self.arguments, self.variables = kept
            self.only_read &= set(self.arguments)

    def parameter(self, axes, kind="Tensor", value=None):
        name = f"p{len(self.parameters)}"
        self.parameters.append(f"{name}: {kind}[{listed(axis.text for axis in axes)}]")
        self.arguments[name] = Parameter(kind, tuple(axis.size for axis in axes), value)
        return Variable(name, tuple(axes))

    def scalar_parameter(self, kind, value):
        name = f"p{len(self.parameters)}"
        self.parameters.append(f"{name}: {kind}")
        self.arguments[name] = Parameter(kind, value=value)
        return name

    def broadcast_parameter(self, axes, kind="Tensor"):
        """The text of one that has some of the axes, or all of them."""
        chance = self.random.choice([0.5, 0.5, 1])
        kept = [self.random.random() < chance for _ in axes]
        w = self.parameter([axis for axis, keeps in zip(axes, kept, strict=True) if keeps], kind)
        return f"{w.name}[{', '.join(':' if keeps else 'None' for keeps in kept)}]"

    def weight(self, axes):
        return self.parameter(axes).name if self.random.random() < 0.7 else "None"

    def is_exact(self, x):
        return x.name in self.arguments

    def off_kinks(self, x):
        """A computed 0, as a norm of one value gives, may fall on either side of a kink."""
        return x.name if self.is_exact(x) else f"({x.name} + 0.0137)"

    def can_round(self, x):
        return self.is_exact(x) or count_of(x.axes) <= MOST_ROUNDED

    def as_result(self, x):
        choice = self.random.random()
        if choice < 0.04:
            return f"{self.off_kinks(x)} > 0"
        if choice < 0.1 and self.can_round(x):
            self.is_differentiable = False
            return f"cast({x.name}, {self.random.choice(['bf16', 'f16', 'f32', 'f8e4m3', 'i8'])})"
        return x.name

    def smooth(self, x):
        return self.assign(self.random.choice(SMOOTH).format(x.name), x.axes)

    def kinked(self, x):
        return self.assign(self.random.choice(KINKED).format(self.off_kinks(x)), x.axes)

    def pair(self, x):
        other = self.broadcast_parameter(x.axes)
        return self.assign(self.random.choice(PAIRS).format(self.off_kinks(x), other), x.axes)

    def mask(self, x):
        form = self.random.choice(
            ["where({1}, {0}, 0.5)", "{0} * {1}", "where(~{1}, sin({0}), {0})"]
        )
        return self.assign(form.format(x.name, self.broadcast_parameter(x.axes, "Bool")), x.axes)

    def scalar(self, x):
        kind, value, form = self.random.choice(
            [
                ("float", 0.75, "{0} * {1} + {1}"),
                ("float", 1.5, "(sigmoid({0}) + 1) ** {1} / {1}"),
                ("int", self.random.randrange(4), "tanh({0}) ** {1} + {0}"),
                ("bool", self.random.random() < 0.5, "-{0} if {1} else {0} + 1"),
            ]
        )
        return self.assign(form.format(x.name, self.scalar_parameter(kind, value)), x.axes)

    def total(self, x):
        axes = self.some_axes(x)
        count = max(count_of(x.axes[i] for i in axes), 1)
        form = self.random.choice(
            [
                "{0} - sum({0}, {1}, keepdims=True) / {2}",
                "log_softmax({0}, {1}) + log({2})",
                "softmax(tanh({0}), {1}) * {2}",
                "{0} * rsqrt(sum({0} * {0}, {1}, keepdims=True) / {2} + 0.1)",
                "{0} - min({0}, {1}, keepdims=True)",
            ]
        )
        return self.assign(form.format(x.name, listed(axes), count), x.axes)

    def norm(self, x):
        axis = self.random.choice([-1, self.random.randrange(len(x.axes))])
        w = self.weight(x.axes[axis:])
        if self.random.random() < 0.5:
            text = f"rms_norm({x.name}, {w}, 0.1, {self.random.random() < 0.3}, {axis})"
        else:
            text = f"layer_norm({x.name}, {w}, {self.weight(x.axes[axis:])}, 0.1, {axis})"
        return self.assign(text, x.axes)

    def channel_norm(self, x):
        if len(x.axes) < 3 or count_of(x.axes) == 0:
            return self.norm(x)
        channels, choice = x.axes[1:2], self.random.randrange(3)
        weights = f"{self.weight(channels)}, {self.weight(channels)}"
        if choice == 0:
            groups = self.random.choice([n for n in (1, 2, 3, 4, 8) if channels[0].size % n == 0])
            return self.assign(f"group_norm({x.name}, {groups}, {weights}, 0.1)", x.axes)
        if choice == 1:
            return self.assign(f"instance_norm({x.name}, {weights}, 0.1)", x.axes)
        states = [self.parameter(channels, "State").name for _ in range(2)]
        trains = count_of(x.axes) > channels[0].size and self.random.random() < 0.8
        self.only_read |= set() if trains else set(states)
        text = f"batch_norm({x.name}, {', '.join(states)}, {weights}, {trains}, eps=0.1)"
        return self.assign(text, x.axes)

    def along_an_axis(self, x):
        """An axis, the indices that lead up to it, and what makes the axes with others for it."""
        at = self.random.randrange(len(x.axes))
        return x.axes[at], ":, " * at, lambda *new: (*x.axes[:at], *new, *x.axes[at + 1 :])

    def index(self, x):
        axis, before, having = self.along_an_axis(x)
        if axis.size < 3 or self.random.random() < 0.25:
            return self.assign(f"{x.name}[{before}None]", having(ONE, axis))
        if self.random.random() < 0.3:
            return self.assign(f"{x.name}[{before}{self.random.choice([0, 2, -1])}]", having())
        shorter = Axis(f"({axis.text}) - 1", axis.size - 1)
        return self.assign(f"{x.name}[{before}1:] - 0.5 * {x.name}[{before}:-1]", having(shorter))

    def position(self, x):
        axis, before, having = self.along_an_axis(x)
        if axis.size < 2:
            return self.smooth(x)
        length = self.random.randint(2, axis.size)
        at = self.scalar_parameter("Index", self.random.randint(0, axis.size - length))
        if self.random.random() < 0.3:
            return self.assign(f"{x.name}[{before}{at}]", having())
        return self.assign(f"{x.name}[{before}{at}:{at} + {length}]", having(fixed(length)))

    def stack(self, x):
        at, parts = self.random.randint(0, len(x.axes)), [x.name, f"sin({x.name})", f"-{x.name}"]
        parts = parts[: self.random.randint(2, 3)]
        axes = (*x.axes[:at], fixed(len(parts)), *x.axes[at:])
        return self.assign(f"stack({listed(parts)}, {at})", axes)

    def gather(self, x):
        axis, before, having = self.along_an_axis(x)
        if axis.size == 0:
            return self.smooth(x)
        axes = self.random.choices([*self.named, fixed(5)], k=self.random.choice([1, 1, 2]))
        indices = self.parameter(axes, "Int", axis.size)
        return self.assign(f"{x.name}[{before}{indices.name}]", having(*axes))

    def loss(self, x):
        if count_of(x.axes) == 0:
            return self.smooth(x)
        labels = self.parameter(x.axes[:-1], "Int", x.axes[-1].size).name
        reduction, ignored = self.random.choice(["mean", "none"]), self.random.choice([-100, 1])
        text = f"cross_entropy({x.name}, {labels}, {ignored}, '{reduction}') * 0.25"
        return self.assign(text, x.axes[:-1] if reduction == "none" else ())

    def dropout(self, x):
        seed = self.scalar_parameter("Seed", self.random.getrandbits(64))
        chance = self.random.choice([0.1, 0.5])
        p = self.scalar_parameter("float", chance) if self.random.random() < 0.5 else chance
        return self.assign(f"dropout({x.name}, {p}, 3 * {seed} + 1)", x.axes)

    def cast(self, x):
        if not self.can_round(x):
            return self.smooth(x)
        self.is_differentiable = False
        dtype = self.random.choice(["bf16", "f16", "f8e4m3", "f8e5m2", "i8"])
        # A factor that is no power of two leaves no exact tie for the rounding.
        operand = x.name if self.is_exact(x) else f"{x.name} * 1.0137"
        return self.assign(f"cast({operand}, {dtype}) + 0.25", x.axes)

    def stop(self, x):
        self.is_differentiable = False
        return self.assign(f"{x.name} * stop_gradient(cos({x.name}))", x.axes)

    def update(self, x):
        self.is_differentiable = False
        state = self.parameter(x.axes[1:], "State").name
        if x.axes[1:] and x.axes[1].size > 2 and self.random.random() < 0.4:
            change = f"{state}[1:] = {state}[:-1] * 0.5 + mean({x.name}, 0)[1:]"
        else:
            change = f"{state} += 0.25 * (mean({x.name}, 0) - {state})"
        reads_first = self.random.random() < 0.5
        self.lines += [] if reads_first else [change]
        y = self.assign(f"{x.name} * tanh({state})", x.axes)
        self.lines += [change] if reads_first else []
        return y

    def loop(self, x):
        if x.axes[0].size > 2000:
            return self.smooth(x)
        self.is_differentiable = False
        state, n = self.parameter(x.axes[1:], "State").name, len(self.lines)
        step = self.random.choice(["{0} - {1}", "tanh({0}) * {1}", "{0} * mean({0} * {1})"])
        self.lines += [
            f"ys{n} = []",
            f"for row{n} in {x.name}[::{self.random.choice([1, -1])}]:",
            f"    {state} += 0.25 * (tanh(row{n}) - {state})",
            f"    ys{n} += [{step.format(f'row{n}', state)}]",
        ]
        return self.assign(f"stack(ys{n})", x.axes)

    def stream(self, x):
        # Over a long run of equal samples the variance dies away, and errors grow without bound.
        if len(x.axes) < 2 or not self.is_exact(x) or "strides" in self.recipe.oddities:
            return self.loop(x)
        self.is_differentiable = False
        counted = x.axes[1:] if self.random.random() < 0.5 else [ONE]
        states = (self.parameter(axes, "State").name for axes in (x.axes[1:], x.axes[1:], counted))
        weights = f"{self.weight(x.axes[-1:])}, {self.weight(x.axes[-1:])}"
        return self.assign(f"stream_norm({x.name}, {', '.join(states)}, {weights}, 16)", x.axes)

    def append(self, x):
        axis, before, having = self.along_an_axis(x)
        if not self.can_round(x) or axis == ONE:
            return self.smooth(x)
        # A cache's gradient leaves out the rows that the call appends.
        self.is_differentiable = False
        self.roundings |= set() if self.is_exact(x) else {self.recipe.dtype}
        cache = self.parameter(having(Axis(f"({axis.text}) + 4", axis.size + 4)), "Cache").name
        at = self.scalar_parameter("Index", self.random.randint(1, 4))
        self.lines.append(f"{cache}[{before}{at}:{at} + {axis.text}] = {x.name}")
        return self.assign(f"tanh({cache}[{before}{at} - 1:{at} + {axis.text} - 1])", x.axes)

    def weight_for(self, axis, columns):
        is_flipped = self.random.random() < 0.5
        w = self.parameter([columns, axis] if is_flipped else [axis, columns]).name
        self.roundings.add(self.recipe.dtype)
        scaled = f"({w} * {max(axis.size, 1) ** -0.5})" if axis.size > 8 else w
        return scaled + (".T" if is_flipped else "")

    def product_steps(self):
        def guarded(step):
            def take(x):
                terms = count_of(x.axes) * max(axis.size for axis in (*x.axes, *self.named))
                if terms > MOST_PRODUCT_TERMS or count_of(x.axes) == 0:
                    return self.smooth(x)
                self.roundings.add(self.recipe.dtype)
                return step(x)

            return take

        return tuple(map(guarded, super().product_steps()))

    def heads_of(self, x):
        """`x` as queries, a count of keys for them, and the axes of the scores; or None."""
        keys = self.random.choice([*self.named, fixed(3), fixed(150)])
        if len(x.axes) < 2 or not 0 < count_of(x.axes) * keys.size <= MOST_PRODUCT_TERMS:
            return None
        if len(x.axes) > 4 or count_of(x.axes[:-1]) * keys.size > MOST_VALUES:
            return None
        self.roundings.add(self.recipe.dtype)
        self.has_attention = True
        q = self.reshaped(x, (*[ONE] * (4 - len(x.axes)), *x.axes))
        return q, keys, (*q.axes[:3], keys)

    def attention(self, x):
        if not (found := self.heads_of(x)):
            return self.smooth(x)
        q, keys, scores = found
        batch, heads, _, width = q.axes
        groups = self.random.choice([heads, fixed(2) if heads.size % 2 == 0 else ONE])
        wide = self.random.choice([width, width, fixed(24)])
        k, v = (self.parameter([batch, groups, keys, last]).name for last in (width, wide))
        kind = self.random.choice([None, None, "Bool", "Tensor"])
        mask = kind and self.broadcast_parameter(scores, kind)
        text = f"attention({q.name}, {k}, {v}, {mask}, {self.random.random() < 0.5})"
        y = self.assign(text, (*q.axes[:3], wide))
        return self.reshaped(y, (*x.axes[:-1], wide))

    def softmax_product(self, x):
        if not (found := self.heads_of(x)):
            return self.smooth(x)
        q, keys, scores = found
        k, v = (self.parameter([*q.axes[:2], keys, q.axes[3]]).name for _ in range(2))
        raw = f"{q.name} @ transpose({k}, (0, 1, 3, 2)) * {q.axes[3].size ** -0.5}"
        form = self.random.choice(["{0}", "3 * tanh({0} / 3)", "{0} + {1}", "{0} * sigmoid({1})"])
        bias = self.broadcast_parameter(scores) if "{1}" in form else None
        weights = self.assign(f"softmax({form.format(raw, bias)}, -1)", scores)
        weights = self.dropout(weights) if self.random.random() < 0.3 else weights
        return self.reshaped(self.assign(f"{weights.name} @ {v}", q.axes), x.axes)
