"""Checks a range of generated programs, and shrinks each one that fails."""

import argparse
import importlib
import multiprocessing
import multiprocessing.connection
import os
import re
import sys
import time

import normfuse as nf

from .checking import Call, Disagreement, check
from .recipes import Recipe, draw_recipe

PATIENCE_SECONDS = 120


def report(pipe, recipe, device):
    try:
        check(recipe, device)
        pipe.send(None)
    except (Disagreement, nf.Error) as error:
        pipe.send(str(error))


class Trial:
    """One check in a process of its own, so that a crash or a hang is a finding too."""

    def __init__(self, recipe, device):
        self.recipe, self.deadline = recipe, time.monotonic() + PATIENCE_SECONDS
        self.pipe, theirs = multiprocessing.Pipe(duplex=False)
        context = multiprocessing.get_context("fork")
        self.process = context.Process(target=report, args=(theirs, recipe, device))
        self.process.start()
        theirs.close()

    def failure(self):
        """Waits, and gives a message or None."""
        try:
            if self.pipe.poll(max(self.deadline - time.monotonic(), 0)):
                return self.pipe.recv()
            return f"no answer in {PATIENCE_SECONDS} s"
        except EOFError:
            self.process.join()
            return f"the process ended with status {self.process.exitcode}"
        finally:
            self.process.kill()
            self.process.join()


def kind_of(failure):
    return re.sub(r"(result|new|gradient of) .*|[\d.]+|\[.*", "", failure.splitlines()[0])


def shrink(recipe, failure, try_out):
    """The simplest recipe that fails in the same way, and its message."""
    while True:
        for simpler in recipe.simpler():
            if (found := try_out(simpler)) and kind_of(found) == kind_of(failure):
                recipe, failure = simpler, found
                break
        else:
            return recipe, failure


def outcomes(recipes, device, jobs):
    running = {}
    while True:
        while len(running) < jobs and (recipe := next(recipes, None)):
            trial = Trial(recipe, device)
            running[trial.pipe] = trial
        if not running:
            return
        ready = multiprocessing.connection.wait(list(running), PATIENCE_SECONDS)
        late = [pipe for pipe, trial in running.items() if trial.deadline < time.monotonic()]
        for pipe in {*ready, *late}:
            trial = running.pop(pipe)
            yield trial.recipe, trial.failure()


def main():
    parser = argparse.ArgumentParser(prog="scripts/differential", description=__doc__)
    parser.add_argument("seeds", nargs="+", help="a seed, or a range such as 0:20000")
    parser.add_argument("--device", choices=["cpu", "sim", "cuda"], default="cpu")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--no-shrink", action="store_true")
    options = parser.parse_args()
    ends = [[int(end) for end in text.split(":")] for text in options.seeds]
    seeds = [seed for each in ends for seed in (range(*each) if each[1:] else each)]
    device, failed = options.device, 0

    # Each child then starts with LLVM set up. CUDA does not survive a fork, so it must wait.
    if device == "cuda":
        importlib.import_module("torch")
    check(Recipe(0, (2,), (), "f32", ()), "sim" if device == "cuda" else device)
    recipes = (draw_recipe(seed, device) for seed in seeds)
    for done, (recipe, failure) in enumerate(outcomes(recipes, device, options.jobs), 1):
        if failure:
            failed += 1
            if not options.no_shrink:
                recipe, failure = shrink(recipe, failure, lambda r: Trial(r, device).failure())
            print(f"\nseed {recipe.seed}: {failure}\n{Call(recipe, device).describe()}", flush=True)
        if done % 100 == 0 or done == len(seeds):
            print(f"{done} of {len(seeds)} programs, {failed} failed", file=sys.stderr, flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
