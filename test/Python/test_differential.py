"""A quick slice of scripts/differential, and checks of the search itself."""

from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("ml_dtypes")

from differential import card
from differential.__main__ import shrink
from differential.checking import NUDGES, Call, Disagreement, check
from differential.recipes import Recipe, draw_recipe

import normfuse as nf


@pytest.mark.parametrize("seed", range(40))
def test_on_the_cpu(seed):
    check(draw_recipe(seed, "cpu"), "cpu")


@pytest.mark.parametrize("seed", range(40, 55))
def test_in_the_simulator(seed):
    check(draw_recipe(seed, "sim"), "sim")


@pytest.mark.parametrize(("dtype", "mistake"), [("f64", 1e-7), ("f32", 0.003), ("bf16", 0.03)])
def test_a_slightly_wrong_kernel_is_noticed(dtype, mistake):
    call = Call(Recipe(0, (5, 33), (), dtype, ()), "cpu")
    call.compare(call.kernel, 0)
    wrong = call.program.source.replace("return ", f"return {1 + mistake} * ")
    with pytest.raises(Disagreement, match="result 0 is off"):
        call.compare(nf.parse(wrong).f, 0)


def test_a_kink_after_attention_excuses_only_the_elements_that_jump():
    """All rows of this call's values are one, so every query ties for the `min` that follows."""
    call = Call(draw_recipe(7990, "cpu"), "cpu")
    call.compare(call.kernel, 0, NUDGES[-1])
    wrong = call.program.source.replace("return ", "return 1.003 * ")
    with pytest.raises(Disagreement, match="result 0 is off"):
        call.compare(nf.parse(wrong).f, 0, NUDGES[-1])


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_cards_results_keep_their_type(name):
    torch = pytest.importorskip("torch")
    found = card.download(torch.tensor([1.5, -2]).to(getattr(torch, name)))
    assert (found.dtype.name, found.astype(float).tolist()) == (name, [1.5, -2])


def test_a_failure_shrinks_to_what_causes_it():
    def try_out(recipe):
        return "wrong" if 7 in recipe.steps and max(recipe.sizes) > 16 else None

    large = Recipe(0, (3, 1100, 5), (1, 7, 2, 9), "bf16", ("strides", "ties"))
    small = replace(large, sizes=(17,), steps=(7,), dtype="f32", oddities=())
    assert shrink(large, "wrong", try_out) == (small, "wrong")


def test_fusion_can_be_switched_off(source):
    x = np.ones((5, 33))
    plans = (nf.parse(source, schedule={"fuse": n}).add_rms.explain(x, x, x[0]) for n in (1, 0))
    assert [plan.forward_kernels > 1 for plan in plans] == [False, True]
    with pytest.raises(nf.Error, match="'fuse' must be 0 or 1, not 2"):
        nf.parse(source, schedule={"fuse": 2}).rms(x)
