"""The plan in words, for a run of two steps of 5 ms."""

import pandas as pd
import pytest

from tracelens_core import Report, Subject
from tracelens_core.toolkit.plan_text import describe_outcome, describe_saving


def report_with(**tables):
    tables = {"run": [{"run_us": 10_000, "steps": 2}]} | tables
    return Report(Subject(paths=("synthetic",)), tables={name: pd.DataFrame(rows) for name, rows in tables.items()})


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ({}, "saves 2.00 ms a step (40.0%)"),
        ({"alone_low_us": 3000, "alone_high_us": 5000}, "saves 2.00 ms a step (40.0%; 1.50 to 2.50 ms)"),
        ({"alone_low_us": 0, "alone_high_us": 4000, "is_ceiling": True}, "saves up to 2.00 ms a step (40.0%)"),
        (
            {"alone_us": 8000, "alone_low_us": 1000, "alone_high_us": 9000},
            "saves 2.00 ms a step (40.0%); alone 4.00 ms (500 µs to 4.50 ms)",
        ),
        ({"alone_us": 10}, "saves 2.00 ms a step (40.0%), after the above"),
        ({"once": True}, "saves 4.00 ms once"),
    ],
)
def test_a_saving_in_words(cells, words):
    assert describe_saving(report_with(), {"saving_us": 4000, "alone_us": 4000} | cells) == words


def test_the_step_is_without_its_start_up_on_both_sides():
    findings = [{"kind": "a", "saving_us": 2000, "once": False}, {"kind": "b", "saving_us": 4000, "once": True}]
    report = report_with(findings=findings, step_kinds=[{"kind": None, "steps": 2, "step_us": 3000}])
    assert (
        describe_outcome(report) == "After the first, the mean step takes 2.00 ms instead of 3.00 ms, start-up aside."
    )
