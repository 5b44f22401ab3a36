"""Rules 1 to 4 and 6: each case changes one thing between two processes, or must decline."""

import sys

import pytest
from case_runner import (
    check_change,
    check_results,
    run_before_and_after,
    run_installed_under_one_line,
)
from dependency_cases import CHANGES, DECLINED, HARMLESS, RAISING
from harness import Project
from hidden_cases import CHANGES as STALE_CHANGES
from hidden_cases import DECLINED as STALE_DECLINED
from hidden_cases import EQUAL, UNREAD

CHANGES, DECLINED, HARMLESS = CHANGES | STALE_CHANGES, DECLINED | STALE_DECLINED, HARMLESS | UNREAD
if sys.version_info >= (3, 14):  # argparse asks the terminal for its colours, so the call traces.
    EQUAL = EQUAL | {"parse_args_in_trace": CHANGES.pop("parse_args_in_trace")}
if sys.version_info < (3, 13):  # To read a frame's variables declines.
    EQUAL = EQUAL | {name: CHANGES.pop(name) for name in list(CHANGES) if "own_frames" in name}
UNWATCHED = """
    traced_earlier scanned_earlier static_callable_traced_earlier itself_traced_earlier
    fori_loop_helper_edited fori_dynamic_two remat_static_earlier pmap_earlier at_apply_earlier
    equal_callable_earlier trace_made_under_an_older_global reduction_traced_earlier
    earlier_trace_advances_generator earlier_trace_advances_global_generator
    earlier_trace_repeats_helper
""".split()  # noqa: SIM905
"""These use a trace that JAX made while nobody watched, so they decline."""
EQUAL = EQUAL | {name: CHANGES.pop(name, None) or HARMLESS.pop(name) for name in UNWATCHED}
pytestmark = pytest.mark.xdist_group("dependencies")


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    cases = CHANGES | HARMLESS | RAISING | EQUAL
    cases |= {name: text for name, (text, _) in DECLINED.items()}
    selected = [
        item.callspec.params["case"]
        for item in request.session.items
        if item.module is request.module
    ]
    cases = {name: text for name, text in cases.items() if name in selected}
    project = Project(tmp_path_factory.mktemp("cases"))
    return run_installed_under_one_line(project, cases, run_before_and_after(project, cases))


@pytest.mark.parametrize("case", CHANGES)
def test_a_change_is_noticed_and_both_versions_skip(runs, case):
    check_change(runs[case])


@pytest.mark.parametrize("case", RAISING)
def test_an_error_from_tracing_is_not_skipped(runs, case):
    check_results(runs[case])
    assert "raised" in str(runs[case]["edited"]["shown"])


@pytest.mark.parametrize("case", EQUAL)
def test_a_race_or_a_repeated_effect_changes_no_result(runs, case):
    check_results(runs[case])


@pytest.mark.parametrize("case", HARMLESS)
def test_a_harmless_edit_still_skips(runs, case):
    check_results(runs[case])
    for name in ("edited", "installed edited"):
        assert runs[case][name]["skipped"], runs[case][name]["reason"]


@pytest.mark.parametrize("case", DECLINED)
def test_it_declines_and_names_the_culprit(runs, case):
    check_results(runs[case])
    assert not runs[case]["warm"]["skipped"]
    assert not runs[case]["installed warm"]["skipped"]
    assert DECLINED[case][1] in runs[case]["cold"]["reason"]


@pytest.mark.parametrize(
    ("case", "reason"),
    {
        "global": "global K in case_global.py changed",
        "variable": "environment variable case_variable changed",
        "file": "file case_file.txt changed",
        "installed_library": "the function g changed",
        "static_argument": "static argument k changed",
        "nested_config": "cfg.model.depth changed",
        "attribute_of_self": "self.spread changed",
        "x64": "jax_enable_x64: False -> True",
    }.items(),
)
def test_the_reason_names_what_changed(runs, case, reason):
    assert reason in runs[case]["edited"]["reason"]
