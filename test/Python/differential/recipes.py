"""All that decides one generated call. Any recipe gives a valid one, so a failure can shrink."""

import math
import random
from dataclasses import dataclass, replace

SMALL_SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 12, 15, 16, 17, 24, 31, 32, 33, 64, 70)
LARGE_SIZES = (127, 128, 130, 257, 512, 1024, 1100, 4099, 70_000)
# The interpreter and the simulator take most of the time of a larger call.
MOST_ELEMENTS = {"cpu": 150_000, "sim": 20_000, "cuda": 600_000}
# What a call may have beside its program. Each is drawn with this chance.
ODDITIES = {
    "strides": 0.5,
    "mixed types": 0.2,
    "ties": 0.15,
    "nan": 0.05,
    "some gradients": 0.3,
    "added gradients": 0.15,
    "overrides": 0.25,
    "lean tape": 0.1,
    "threads": 0.3,
}


@dataclass(frozen=True)
class Recipe:
    seed: int
    sizes: tuple[int, ...]
    # The seed of each step, so that the others stay much as they are when one is dropped.
    steps: tuple[int, ...]
    dtype: str
    oddities: tuple[str, ...]

    def random_for(self, purpose):
        return random.Random(f"{self.seed} {purpose}")

    def simpler(self):
        """The recipes that are one change away, the boldest first."""
        for field in ("steps", "oddities", "sizes"):
            items = getattr(self, field)
            for at in reversed(range(len(items))):
                if len(items) > 1 or field != "sizes":
                    yield replace(self, **{field: items[:at] + items[at + 1 :]})
        if self.dtype != "f32":
            yield replace(self, dtype="f32")
        for at, size in enumerate(self.sizes):
            for smaller in sorted({2, size // 8, size // 2}):
                if 1 < smaller < size:
                    yield replace(self, sizes=(*self.sizes[:at], smaller, *self.sizes[at + 1 :]))


def draw_recipe(seed, device):
    rng = random.Random(seed)
    most = MOST_ELEMENTS[device] if rng.random() < 0.25 else 5000
    sizes = [most + 1]
    while math.prod(sizes) > most:
        sizes = rng.choices(SMALL_SIZES, k=rng.randint(1, 4))
        if rng.random() < 0.4:
            sizes[rng.randrange(len(sizes))] = rng.choice(LARGE_SIZES)
    if rng.random() < 0.02:
        sizes[rng.randrange(len(sizes))] = 0
    return Recipe(
        seed,
        tuple(sizes),
        tuple(rng.randrange(10**6) for _ in range(rng.randint(1, 6))),
        rng.choice(["f32", "f32", "f32", "f64", "bf16", "f16"]),
        tuple(name for name, chance in ODDITIES.items() if rng.random() < chance),
    )
