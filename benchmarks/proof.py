"""Run many random graphs through every pass, and count how often each rule fires.

usage: proof.py COUNT [FIRST_BATCH]
Each fault is printed with its recipe, for `check_recipe` in tests/unit/test_random_graphs.py.
"""

import gc
import os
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

from xrewrite.pipeline import all_rules
from xrewrite.rewrites.settings import Journal

BATCH = 500


def run_batch(number):
    fired, seen, faults, applied = Counter(), set(), [], Journal.applied

    def counting(journal, rule, *details):
        fired[rule] += 1
        applied(journal, rule, *details)

    @seed(number)
    @settings(
        max_examples=BATCH,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(recipes)
    def check(recipe):
        seen.add(str(recipe))
        try:
            check_recipe(recipe)
        except Exception as error:
            faults.append(recipe)
            print(recipe, type(error).__name__, " ".join(str(error).split())[:200], flush=True)

    gc.freeze()
    with mock.patch.object(Journal, "applied", counting):
        check()
    return fired, seen, faults


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    fired, seen, faults = Counter(), set(), []
    with ProcessPoolExecutor(os.cpu_count()) as pool:
        for batch in pool.map(run_batch, range(first, first + count // BATCH)):
            fired, seen, faults = fired + batch[0], seen | batch[1], faults + batch[2]
            print(f"{len(seen):,} graphs, {len(faults)} faults", file=sys.stderr)
    header("Rule", "Fired")
    for name in sorted({*fired, *(rule.name for _, rule in all_rules())}):
        row(f"`{name}`", f"{fired[name]:,}")
