"""`python -m tests.faults.long_run STEPS [FIRST_SEED]`: the fault machine in two processes, one seed at a time."""

import sys
from collections import Counter
from multiprocessing import Pool

from tests.faults.machine import explore, totals

STORIES_A_SEED = 20
MOST_SEEDS = 10_000


def with_seed(number):
    totals.clear()
    try:
        explore(STORIES_A_SEED, number)
    except Exception as violation:
        story = "\n".join(getattr(violation, "__notes__", ()))
        raise AssertionError(f"Seed {number}: {violation!r}\n{story}") from violation
    return number, totals


def main(steps, first_seed=1):
    in_all = Counter()
    with Pool(2, maxtasksperchild=1) as pool:
        for number, counts in pool.imap_unordered(with_seed, range(first_seed, first_seed + MOST_SEEDS)):
            in_all += counts
            print(f"With seed {number}: {dict(in_all)}", flush=True)
            if in_all["steps"] >= steps:
                return


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
