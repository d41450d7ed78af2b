"""The rows of the `whatif` table in words, as every rendering gives them: per step where there are steps."""

from collections.abc import Iterator
from typing import NamedTuple

from tracelens_core.toolkit.headline import Row
from tracelens_core.util.text import format_change, format_time


class Times(NamedTuple):
    of: str
    """Such as `step`, `decode step` or `run`."""
    base_us: float
    new_us: float


def times_of(scenario: Row) -> Times:
    if scenario.get("base_typical_us"):
        return Times(f"{scenario['kind'] or 'steady'} step", scenario["base_typical_us"], scenario["new_typical_us"])
    if scenario["base_step_us"]:
        return Times("step", scenario["base_step_us"], scenario["new_step_us"])
    return Times("run", scenario["base_us"], scenario["new_us"])


def describe_result(scenario: Row) -> str:
    """Such as `20.0 ms (-12.5%)`."""
    _, base_us, new_us = times_of(scenario)
    return f"{format_time(new_us)} ({format_change(100 * (new_us / base_us - 1) if base_us else 0)})"


def describe_scenario(scenario: Row) -> str:
    times = times_of(scenario)
    line = f"With {scenario['scenario']}, the {times.of} takes {describe_result(scenario)}"
    line += f" instead of {format_time(times.base_us)}"
    if rate := scenario.get("new_samples_per_s"):
        line += f": {_rate(rate)} samples a second instead of {_rate(scenario['base_samples_per_s'])}"
        line += ", if the run is one batch" if times.of == "run" else ""
    return f"{line}."


def _rate(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 99.5 else f"{per_second:.3g}"


def describe_spans(scenario: Row) -> str:
    """The whole run, where the answer is for a part of it; and the GPU's span, where there is one."""
    sentences = []
    if scenario.get("base_typical_us"):
        sentences.append(f"The whole run: {format_time(scenario['base_us'])} → {format_time(scenario['new_us'])}.")
    if scenario["base_span_us"] is not None:
        spans = f"{format_time(scenario['base_span_us'])} → {format_time(scenario['new_span_us'])}"
        sentences.append(f"From the first GPU event to the last: {spans}.")
    return " ".join(sentences)


def describe_answer(scenarios: list[Row]) -> list[str]:
    """The sentence that leads, and then lines of detail."""
    if scenarios[0]["target"] is None:
        return [describe_scenario(scenarios[0]), describe_spans(scenarios[0])]
    doubled = [row for row in scenarios if row["factor"] == 2]
    if "enough_factor" not in doubled[0]:  # an earlier release saved it
        return [""]
    best = next(row for row in doubled if "+" not in row["target"] or ":" in row["target"])
    if best["enough_factor"] == 1:
        answer = "No single change helps."
    else:
        answer = f"The best single change is to speed up {best['target']}: {_describe_gain(best)}"
    if doubled[0] is not best:
        pair = doubled[0]["target"].replace("+", " and ")
        answer += f" Speed up {pair} together: {_describe_gain(doubled[0])}"
    unexplained = [row for row in doubled if row is not best or (best["enough_factor"] or 1) == 1]
    return [answer, *_describe_reasons(unexplained)]


def _describe_gain(doubled: Row) -> str:
    twice = f"twice as fast, the {times_of(doubled).of} takes {describe_result(doubled)}"
    if not doubled["enough_factor"]:
        return f"{twice}, and more keeps paying."
    end = f"{doubled['enough_factor']:.3g}x ({format_change(-doubled['pct_enough'])})"
    end = f"it stops paying at {end}" + (f", where {doubled['reason']}" if doubled["reason"] else "")
    return f"{twice}; {end}." if doubled["enough_factor"] > 2 else f"{end}."


def _describe_reasons(rows: list[Row]) -> Iterator[str]:
    """A line for each reason, with the targets that it holds for."""
    by_reason: dict[str, list[str]] = {}
    for row in rows:
        if row["reason"]:
            enough = row["enough_factor"]
            beyond = f" beyond {enough:.3g}x" if enough and enough > 1 else ""
            by_reason.setdefault(row["reason"], []).append(row["target"] + beyond)
    for reason, targets in by_reason.items():
        yield f"Little to gain from {', '.join(targets)}: {reason}."


def describe_factor(scenario: Row) -> str:
    return f"{scenario['factor']:g}x as fast" if scenario["factor"] else "removed"


def describe_base(scenario: Row) -> str:
    """The heading over a row for each target."""
    times = times_of(scenario)
    return f"The {times.of} of {format_time(times.base_us)}, with"


def results_by_target(scenarios: list[Row]) -> list[Row]:
    """A row per target and a column per factor, which shows where each gain flattens."""
    by_target: dict[str, Row] = {}
    for scenario in scenarios:
        row = by_target.setdefault(scenario["target"], {"target": scenario["target"]})
        row[describe_factor(scenario)] = describe_result(scenario)
    return list(by_target.values())
