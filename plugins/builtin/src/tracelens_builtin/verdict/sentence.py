"""The verdict in words."""

from tracelens_core import Report
from tracelens_core.toolkit.headline import Row, a_step, run_facts, table_rows
from tracelens_core.toolkit.text import format_share, format_time

_NAMES = {
    "host": "the host",
    "kernels": "GPU kernels",
    "communication": "communication",
    "copies": "copies",
    "ops": "the ops",
    "python": "Python between the ops",
    "data loading": "data loading",
}
_PLURAL = ("kernels", "copies", "ops")
_TOGETHER = 1.5
"""Two limit together if both gain this many times as much as the better one does alone."""
_MOSTLY = 60
"""Percent of the kernels' time."""
_ALL_BUT_ALWAYS = 0.05
"""A GPU that is idle for less is all but always busy."""
_MAX_LOST = 0.1
"""Of the run. With more in holes where the profiler lost kernels, the simulation cannot be trusted."""
_NEXT_IS_NEAR = 0.9
"""What takes over is worth naming if it does so before this much of the step is gone."""


def verdict(report: Report) -> str:
    """On the commonest kind of step; and in short on the next."""
    kinds = table_rows(report, "step_kinds")
    limits = [[row for row in table_rows(report, "step_limits") if row["kind"] == kind["kind"]] for kind in kinds]
    if not kinds or not limits[0] or not kinds[0]["step_us"]:
        return ""
    kind = kinds[0]
    what = "the run" if not kind["steps"] else a_step(kind["kind"]) if kinds[1:] else "the step"
    if kind["idle_us"] is None:
        return _on_cpu(kind, limits[0], what)
    if (lost := _share_lost(report)) > _MAX_LOST:
        return f"What limits {what} cannot be told: {_of_the_run(lost)} is holes where the profiler lost kernels."
    sentences = [_hidden_limit(report, kind, limits[0], what) or _limit(kind, limits[0], what)]
    sentences.append(_idle(report, kind))
    if kinds[1:] and kinds[1]["step_us"]:
        sentences.append(_in_short(kinds[1], limits[1]))
    return " ".join(sentences)


def _idle(report: Report, kind: Row) -> str:
    share = format_share(kind["idle_us"], kind["step_us"])
    gpus = sum(row.get("devices") or 1 for row in table_rows(report, "run"))
    return f"The {gpus:,} GPUs are {share} idle on average." if gpus > 1 else f"The GPU is {share} idle."


def _of_the_run(share: float) -> str:
    """Most of it is not rounded to all."""
    return "over 99% of the run" if share >= 0.995 else f"{share:.0%} of the run"


def _share_lost(report: Report) -> float:
    run = run_facts(report)
    lost_us = sum(row["idle_us"] for row in table_rows(report, "idle") if row["cause"] == "missing_events")
    return lost_us / run.device_us if run else 0


def _limit(kind: Row, limits: list[Row], what: str) -> str:
    if pair := _pair(limits):
        first, second = (next(row for row in limits if row["target"] == own) for own in pair["target"].split("+"))
        alone = f"{_percent(kind, first)} and {_percent(kind, second)}"
        together = f"{_both(pair)} limit {what} together"
        return _capitalised(f"{together}: twice as fast they save {alone} alone, and {_percent(kind, pair)} as a pair.")
    best = _best(limits)
    sentence = f"{_limits(best['target'])} {what}{_bound(kind) if best['target'] == 'kernels' else ''}"
    sentence += f": twice as fast saves {_percent(kind, best)}"
    return _capitalised(f"{sentence}{_ceiling(kind, best)}.")


def _ceiling(kind: Row, best: Row) -> str:
    """How far it pays to go on, and what takes over then."""
    if best["max_gain_us"] is None or best["max_gain_us"] >= _NEXT_IS_NEAR * kind["step_us"]:
        return ""
    most = _percent(kind, best, "max_gain_us")
    is_reached = most == _percent(kind, best)
    if not (following := best["takes_over"]):
        return ", and no more than that" if is_reached else f", and at most {most}"
    takes_over = f"{_NAMES[following]} {'take' if following in _PLURAL else 'takes'} over"
    return f", and then {takes_over}" if is_reached else f", and at most {most} before {takes_over}"


def _hidden_limit(report: Report, kind: Row, limits: list[Row], what: str) -> str | None:
    """Where the limit is none of the targets, or the simulation cannot be right."""
    path = {row["part"]: row["pct_run"] / 100 for row in table_rows(report, "critical_path") if row["pct_run"]}
    best = _best(limits)
    if path.get("host", 0) > 0.5 and _computes_all_the_time(report):
        return (
            f"The GPU's work limits {what}. The host seems to, so it waits in a way that was not found, "
            "and savings on the GPU are too low."
        )
    best_share = (_pair(limits) or best)["gain_us"] / kind["step_us"]
    rest = f"{_NAMES[best['target']]} twice as fast would save {_percent(kind, best)}"
    if path.get("unexplained", 0) / 2 > best_share:
        return f"Something that the trace does not show takes {_of_the_run(path['unexplained'])}; {rest}."
    if path.get("launch", 0) / 2 > best_share:
        return f"The gaps between kernels limit {what}, with {_of_the_run(path['launch'])}; {rest}."
    return None


def _computes_all_the_time(report: Report) -> bool:
    """A collective that waits for other ranks keeps a GPU busy too, so most of it must be compute."""
    runs, devices = (report.tables[name] for name in ("run", "timeline"))
    is_busy = runs["idle_us"].sum() < _ALL_BUT_ALWAYS * runs["run_us"].sum()
    return bool(is_busy and 2 * devices["compute_us"].sum() > devices["span_us"].sum())


def _in_short(kind: Row, limits: list[Row]) -> str:
    best = _pair(limits) or _best(limits)
    name = _both(best) if "+" in best["target"] else _NAMES[best["target"]]
    return f"In {a_step(kind['kind'])} of {format_time(kind['step_us'])}: {name}, {_percent(kind, best)}."


def _on_cpu(kind: Row, limits: list[Row], what: str) -> str:
    best, *others = sorted(limits, key=lambda row: -row["gain_us"])
    sentence = f"On the CPU, {_limits(best['target'])} {what}: twice as fast saves {_percent(kind, best)}"
    if others:
        sentence += f"; next {_NAMES[others[0]['target']]}, with {_percent(kind, others[0])}"
    return f"{sentence}."


def _best(limits: list[Row]) -> Row:
    return max((row for row in limits if "+" not in row["target"]), key=lambda row: row["gain_us"])


def _pair(limits: list[Row]) -> Row | None:
    pair = max((row for row in limits if "+" in row["target"]), key=lambda row: row["gain_us"], default=None)
    return pair if pair and pair["gain_us"] > _TOGETHER * _best(limits)["gain_us"] else None


def _bound(kind: Row) -> str:
    if (kind["pct_compute_bound"] or 0) >= _MOSTLY:
        return ", bound by compute"
    return ", bound by memory bandwidth" if (kind["pct_memory_bound"] or 0) >= _MOSTLY else ""


def _limits(target: str) -> str:
    return f"{_NAMES[target]} {'limit' if target in _PLURAL else 'limits'}"


def _both(pair: Row) -> str:
    return " and ".join(_NAMES[target] for target in pair["target"].split("+"))


def _percent(kind: Row, limit: Row, column: str = "gain_us") -> str:
    return f"{max(limit[column], 0) / kind['step_us']:.0%}"


def _capitalised(sentence: str) -> str:
    return sentence[0].upper() + sentence[1:]
