"""Rules 2, 4, 5 and 7, on the random programs of `random_programs`."""

import random

from case_runner import check_change, run_before_and_after
from random_programs import USES, differences, generate, route


def routed(rng):
    lines, depth = route(rng)
    lines += f"\ndef scale(x): return x * g{depth}()\ninner = {rng.choice(USES).format('scale')}"
    earlier = "cached_jit(lambda x: inner(x))(X)" if rng.random() < 0.3 else ""
    return f"{lines}\n{earlier}\ndef f(x): return inner(x)"


def test_no_route_hides_an_edit_or_costs_the_skip(project):
    cases = {f"seed{seed}": routed(random.Random(seed)) for seed in range(40)}
    failures = []
    for name, runs in run_before_and_after(project, cases).items():
        try:
            check_change(runs)
        except AssertionError as error:
            failures.append(f"{error}\n{cases[name]}")
    assert not failures, "\n\n".join(failures)


def test_results_and_side_effects_are_those_of_plain_jax(project):
    found, skipped = differences(project, range(30))
    assert not found, "\n\n".join(f"{runs}\n{generate(seed)[0]}" for seed, runs in found.items())
    assert skipped >= 3
