"""The order of the plan, the ends of each range, and their words."""

from dataclasses import replace

import pytest

from tracelens_builtin.plan.ranking import make_plan
from tracelens_core import Change, Finding, Simulation
from tracelens_core.testing import TraceBuilder

BLANK = Finding(kind="mine", title="", where="here", evidence="", advice="")


def ten_kernels():
    """Two steps of five kernels of 1 ms, back to back."""
    trace = TraceBuilder()
    for step in range(2):
        with trace.step(step):
            for _ in range(5):
                trace.kernel("k", 1000)
            trace.synchronize()
    return trace


def planned(state):
    """`state` is given a function from some kernels' numbers, and what each would take in µs, to that change."""
    analysis = ten_kernels().analysis()
    ids = analysis.work["id"].to_numpy()
    findings = state(lambda kernels, us=0: Change(events=ids[kernels], durations_ns=1000 * us))
    return make_plan(analysis.once(Simulation).replay, {0: findings}, ())


@pytest.mark.parametrize(("project_us", "order"), [(400, ["setting", "project"]), (100, ["project", "setting"])])
def test_a_setting_comes_before_a_project_that_gains_little_more(project_us, order):
    plan = planned(
        lambda shorter: [
            replace(BLANK, title="a", effort="project", change=shorter([1], project_us)),
            replace(BLANK, title="b", effort="setting", change=shorter([2], 600)),
        ]
    )
    assert [each.finding.effort for each in plan] == order


def test_both_ends_of_a_range_are_simulated_and_a_ceiling_may_come_to_nothing():
    ranged, ceiling = planned(
        lambda shorter: [
            replace(BLANK, title="a", change=shorter([1], 400), least=shorter([1], 700), most=shorter([1], 100)),
            replace(BLANK, title="b", change=shorter([2], 500), is_ceiling=True),
        ]
    )
    assert (ranged.alone_low_ns, ranged.alone_ns, ranged.alone_high_ns) == (300_000, 600_000, 900_000)
    assert (ceiling.alone_low_ns, ceiling.alone_high_ns) == (0, 500_000)


def test_what_gains_only_after_a_large_finding_comes_before_small_ones():
    """Each kernel is launched 1 ms after the one before, so faster ones gain nothing until the host is faster."""
    trace = TraceBuilder()
    for _ in range(10):
        trace.kernel("k", 500)
        trace.now += 1000
    analysis = trace.analysis()
    ids, launches = (analysis.work[column].to_numpy() for column in ("id", "launch_ns"))
    findings = [
        replace(BLANK, title="host", change=Change(host_starts_ns=launches[:1], host_ends_ns=launches[-1:])),
        replace(BLANK, title="small", change=Change(events=ids[-1:], durations_ns=250_000)),
        replace(BLANK, title="kernels", change=Change(events=ids[:-1], durations_ns=100_000)),
    ]
    plan = make_plan(analysis.once(Simulation).replay, {0: findings}, ())
    assert [each.finding.title for each in plan] == ["host", "kernels", "small"]


def test_a_finding_that_another_mostly_covers_stays_if_it_is_worth_making_alone():
    plan = planned(
        lambda shorter: [
            replace(BLANK, title="all", change=shorter([1, 2, 3], 100)),
            replace(BLANK, title="one, wholly", change=shorter([1])),
            replace(BLANK, title="covered", change=shorter([2], 100)),
        ]
    )
    assert [(each.finding.title, each.saving_ns) for each in plan] == [("all", 2_700_000), ("one, wholly", 100_000)]


def test_a_setting_goes_before_a_project_that_would_hide_its_gain():
    plan = planned(
        lambda shorter: [
            replace(BLANK, title="a", effort="project", change=shorter([1, 2, 3, 4, 6, 7])),
            replace(BLANK, title="b", effort="setting", change=shorter([1, 2])),
        ]
    )
    assert [(each.finding.effort, each.saving_ns) for each in plan] == [("setting", 2 * 10**6), ("project", 4 * 10**6)]


def test_a_straggler_stays_rather_than_the_late_ranks_own_finding():
    plan = planned(
        lambda shorter: [
            replace(BLANK, effort="setting", change=shorter([1, 2])),
            replace(BLANK, kind="straggler", change=shorter([1, 2])),
        ]
    )
    assert [each.finding.kind for each in plan] == ["straggler"]


def test_start_up_comes_last_and_no_other_finding_is_credited_with_it():
    plan = planned(
        lambda shorter: [
            replace(BLANK, title="start-up", change=shorter([1, 2]), happens_once=True),
            replace(BLANK, title="recurring", change=shorter([2, 3])),
        ]
    )
    assert [(each.finding.title, each.saving_ns) for each in plan] == [("recurring", 10**6), ("start-up", 2 * 10**6)]
