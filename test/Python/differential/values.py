"""Arrays of awkward types, strides and values for a generated program."""

import ml_dtypes
import numpy as np

DTYPES = {"f64": np.float64, "f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
# The programs' kinks lie on this grid.
GRID = (-2, -1, -0.5, 0, 0.5, 1, 2)


class Values:
    """Each `attempt` has the same types and strides, and other numbers."""

    def __init__(self, recipe, attempt):
        self.recipe, self.numbers = recipe, np.random.default_rng([recipe.seed, attempt])

    def arguments(self, program):
        return {name: self.argument(name, each) for name, each in program.arguments.items()}

    def argument(self, name, parameter):
        kind, shape, rng = parameter.kind, parameter.shape, self.recipe.random_for(name)
        if kind == "Bool":
            return self.laid_out(self.numbers.random(shape) < 0.7, name)
        if kind == "Int":
            indices = self.numbers.integers(0, parameter.value, shape)
            return self.laid_out(indices.astype(rng.choice([np.int32, np.int64])), name)
        if kind == "State":
            dtype = np.float64 if self.recipe.dtype == "f64" else np.float32
            return self.laid_out(self.numbers.uniform(2, 3, shape).astype(dtype), name, True)
        if kind not in ("Tensor", "Cache"):
            return parameter.value
        is_mixed = "mixed types" in self.recipe.oddities and name != "p0" and kind == "Tensor"
        dtype = rng.choice(["f32", "f16", "bf16"]) if is_mixed else self.recipe.dtype
        has_ties = "ties" in self.recipe.oddities
        values = np.array(self.numbers.choice(GRID, shape) if has_ties else self.normal(shape))
        if "nan" in self.recipe.oddities and name == "p0" and values.size:
            values.flat[rng.randrange(values.size)] = np.nan
        return self.laid_out(values.astype(DTYPES[dtype]), name, kind == "Cache")

    def nudged(self, values):
        """Each number, or the next one up or down."""
        size = np.abs(values)
        bits = size.view(f"i{size.itemsize}")
        moves = self.numbers.integers(-1, 2, bits.shape) * (np.isfinite(size) & (size > 0))
        moved = np.asarray(bits + moves, bits.dtype).view(size.dtype)
        return np.where(values < 0, -moved, moved)

    def normal(self, shape):
        return np.asarray(self.numbers.standard_normal(shape))

    def cotangent(self, index, shape):
        return self.laid_out(self.normal(shape).astype(DTYPES[self.recipe.dtype]), f"dy{index}")

    def laid_out(self, values, name, is_written=False):
        """`values` with its axes in any order, and with gaps, reversals and repeats."""
        values, rng = np.asarray(values), self.recipe.random_for(f"strides of {name}")
        if "strides" not in self.recipe.oddities or values.ndim == 0 or rng.random() < 0.3:
            return values
        order = list(range(values.ndim))
        if rng.random() < 0.6:
            rng.shuffle(order)
        # The room around each axis, and its step.
        cuts = rng.choices(
            [(0, 1), (1, 1), (8, 1), (0, 2), (0, -1)], [12, 2, 1, 1, 1], k=len(order)
        )
        sizes = [values.shape[axis] for axis in order]
        whole = [room + size * abs(step) for size, (room, step) in zip(sizes, cuts, strict=True)]
        # A stray read spoils a result.
        memory = np.full(whole, 1 if values.dtype.kind in "bi" else np.nan, values.dtype)
        view = memory[tuple(slice(room, None) for room, _ in cuts)]
        view = view[tuple(slice(None, None, step) for _, step in cuts)].transpose(np.argsort(order))
        view[...] = values
        if is_written or rng.random() > 0.12:
            return view
        first = (slice(None),) * rng.randrange(view.ndim) + (slice(0, 1),)
        return np.broadcast_to(view[first], view.shape)
