"""`tl repro` for XLA's matrix products. Only numbers get from the profile into the script."""

from collections.abc import Sequence
from importlib.resources import files
from string import Template

from tracelens_core import Analysis, OpGroup, TracelensError
from tracelens_core.toolkit.text import counted, cut_at_word
from tracelens_jax.summary import Dot, summary_of

_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "int8": "int8", "int32": "int32"}
"""The reader does not tell the formats of 8 and 4 bits apart."""
_WHY_NOT = f"the script runs only matrix products with known shapes, in {', '.join(_DTYPES)}"


def write_script(analysis: Analysis, groups: Sequence[OpGroup]) -> str:
    cases = [_case(analysis, group, dot) for group in groups if (dot := summary_of(group.op).dot) and _has_dtypes(dot)]
    if not cases:
        raise TracelensError(f"{cut_at_word(groups[0].op.name, 80)} cannot be rebuilt: {_WHY_NOT}.")
    if len(cases) < len(groups):
        cases.append(f"    # Left out {counted(len(groups) - len(cases), 'input')} that cannot be rebuilt.")
    template = Template(files(__package__).joinpath("repro.py.txt").read_text(encoding="utf-8"))
    return template.substitute(cases="\n".join(cases))


def _has_dtypes(dot: Dot) -> bool:
    return {*dot.dtypes, dot.result_dtype} <= _DTYPES.keys()


def _case(analysis: Analysis, group: OpGroup, dot: Dot) -> str:
    key = group.op.name, group.op.inputs
    alike = [number for number, other in enumerate(analysis.groups) if (other.op.name, other.op.inputs) == key]
    calls = analysis.calls[analysis.calls["group"].isin(alike)]
    times_ns = calls.groupby("owner")["duration_ns"].sum()
    precision = '"highest"' if dot.is_exact else None
    median_us = times_ns.quantile(0.5, interpolation="lower") / 1000
    return f"""\
    Case(
        left=({dot.shapes[0]}, jnp.{_DTYPES[dot.dtypes[0]]}),
        right=({dot.shapes[1]}, jnp.{_DTYPES[dot.dtypes[1]]}),
        dimension_numbers=({dot.contracting}, {dot.batch}),
        result=jnp.{_DTYPES[dot.result_dtype]},
        precision={precision},
        recorded_calls={len(times_ns)},
        recorded_us={median_us},
    ),"""
