"""Run many random graphs through every pass, and count how often each rule fires.

usage: proof.py COUNT [SEED]
Each fault is printed with its recipe, for `check_recipe` in tests/unit/test_random_graphs.py.
"""

import gc
import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

from harness import header, row
from hypothesis import HealthCheck, Phase, given, seed, settings

sys.path.append(str(Path(__file__).parent.parent / "tests" / "unit"))
from generating import recipes
from test_random_graphs import check_recipe

from xrewrite.registry import all_rules
from xrewrite.rewrites.engine.journal import Journal

BATCH = 500


def draw(number):
    drawn = []

    @seed(number)
    @settings(
        max_examples=BATCH,
        phases=[Phase.generate],
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(recipes)
    def collect(recipe):
        drawn.append((recipe[0], tuple(recipe[1])))

    collect()
    return drawn


def check_all(batch, pipe):
    """Sends the fault and the rules that fired, for each recipe."""
    fired, applied = Counter(), Journal.applied

    def counting(journal, rule, *details):
        fired[rule] += 1
        applied(journal, rule, *details)

    gc.freeze()
    with mock.patch.object(Journal, "applied", counting):
        for start, steps in batch:
            fired.clear()
            try:
                check_recipe((start, list(steps)))
                pipe.send((None, fired))
            except Exception as error:
                pipe.send((f"{type(error).__name__}: {' '.join(str(error).split())[:200]}", fired))


def run_batch(batch):
    """In a process of its own, since onnxruntime aborts on some graphs."""
    outcomes = []
    while len(outcomes) < len(batch):
        ours, theirs = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.Process(target=check_all, args=(batch[len(outcomes) :], theirs))
        child.start()
        theirs.close()
        try:
            while len(outcomes) < len(batch):
                outcomes.append(ours.recv())
        except EOFError:
            outcomes.append(("the process died", Counter()))
        child.join()
    return outcomes


if __name__ == "__main__":
    count, number = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    distinct = {}
    while len(distinct) < count:
        distinct |= dict.fromkeys(draw(number := number + 1))
    wanted = list(distinct)[:count]
    batches = [wanted[start : start + BATCH] for start in range(0, count, BATCH)]
    fired, done, faults = Counter(), 0, 0
    with ProcessPoolExecutor() as pool:
        for batch, outcomes in zip(batches, pool.map(run_batch, batches)):
            for (start, steps), (fault, counts) in zip(batch, outcomes):
                fired, done, faults = fired + counts, done + 1, faults + bool(fault)
                if fault:
                    print((start, list(steps)), fault, flush=True)
            print(f"{done:,} graphs, {faults} faults", file=sys.stderr)
    header("Rule", "Fired")
    for name in sorted({*fired, *(rule.name for _, rule in all_rules())}):
        row(f"`{name}`", f"{fired[name]:,}")
