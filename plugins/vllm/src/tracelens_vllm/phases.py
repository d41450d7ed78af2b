"""Tell prefill from decode where the markers do not. Whatever is decided here is labelled as inferred.

Every sign misleads somewhere: ROCm runs its decode kernel in prefill too, a large batch decodes without graphs, and a
short prompt is as quick as a decode step. So the signs are weighed, and none decides against all the others.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd

from tracelens_core.toolkit.kernels import is_communication
from tracelens_vllm.markers import Batch, Phase

GraphMode = Literal["none", "piecewise", "full"]

# An engine gives decode the most complete graphs that it has. Prefill is too ragged or too long for them.
_COMPLETENESS: dict[GraphMode | None, int] = {None: -1, "none": 0, "piecewise": 1, "full": 2}

_PREFILL_KERNEL = re.compile(r"Context\Z|FmhaBatchPrefill|\A_fwd_kernel(?:_alibi)?(?:\.kd)?\Z")
_DECODE_KERNEL = re.compile(
    r"ForGen\Z|BatchDecodeWith|paged_attention_(?:v[12]|ll4mi|2d)|\A_fwd_(?:grouped_)?kernel_stage1"
)
# vLLM on ROCm launches these in every step, whether or not a request is decoding.
_ROCM_DECODE_KERNEL = re.compile(r"paged_attention_(?:ll4mi|2d)")
# These serve both phases, unless the engine has another kernel for decode.
_GENERAL_KERNEL = re.compile(r"BatchPrefillWith|FlashAttnFwd|flash_fwd|fmha_fwd|FmhaFwd")

# A decode step has a token for each request, and engines rarely run more requests than this at once.
_MAX_DECODE_TOKENS = 1024
# Decode's time varies with batch and context, but seldom by this factor within one recording.
_PREFILL_SLOWDOWN = 2
# So many steps of like duration are a steady state, which is decode's.
_MIN_ALIKE = 3

_WEAK = 1
_CLEAR = 2
_STRONG = 3


@dataclass(frozen=True)
class _Signs:
    """What one step shows."""

    mode: GraphMode | None
    compute_ns: int
    prefill_kernel: bool
    decode_kernel: bool
    has_decoding_requests: bool
    """It ran a decode kernel that is launched only for requests that need it."""
    lacks_prefill_kernel: bool
    """Other steps ran one."""
    many_tokens: bool

    def lean_to_prefill(self, *, lesser_graphs: bool, quick_ns: int | None) -> int:
        """Negative for decode. `quick_ns` is a decode step's time, if the trace shows one."""
        is_slow = quick_ns is not None and self.compute_ns > _PREFILL_SLOWDOWN * quick_ns
        for_prefill = [
            (self.prefill_kernel, _CLEAR),
            (lesser_graphs, _CLEAR),
            (is_slow, _CLEAR),
            (self.many_tokens, _CLEAR),
        ]
        for_decode = [
            (self.mode == "full", _STRONG),
            (self.decode_kernel and not self.prefill_kernel, _CLEAR),
            (self.lacks_prefill_kernel, _WEAK),
            (quick_ns is not None and not is_slow, _WEAK),
        ]
        return _weight(for_prefill) - _weight(for_decode)


def _weight(signs: list[tuple[bool, int]]) -> int:
    return sum(weight for is_shown, weight in signs if is_shown)


def guess_batches(work: pd.DataFrame, modes: list[GraphMode | None], tokens: dict[int, int]) -> list[Batch]:
    """With no markers at all. The phase stays unknown where the signs are absent or cancel out."""
    steps = _signs(work, modes, tokens)
    best = max(_COMPLETENESS[mode] for mode in modes)
    working = [step for step in steps if step.mode]
    best_graphs = [step for step in working if _COMPLETENESS[step.mode] == best]
    likely_decode = [step for step in best_graphs if not step.prefill_kernel and not step.many_tokens]
    quick_ns = _quick_ns(likely_decode or best_graphs, among=working)

    def phase(step: _Signs) -> Phase | None:
        if step.mode is None:
            return None
        lean = step.lean_to_prefill(lesser_graphs=_COMPLETENESS[step.mode] < best, quick_ns=quick_ns)
        if lean > 0:
            return "mixed" if step.has_decoding_requests else "prefill"
        return "decode" if lean < 0 else None

    return [Batch(phase(step), tokens=tokens.get(number), inferred=True) for number, step in enumerate(steps)]


def without_hidden_prefills(
    work: pd.DataFrame, modes: list[GraphMode | None], tokens: dict[int, int], batches: list[Batch]
) -> list[Batch]:
    """Older markers count a later chunk of a prompt as a cached request, like one that is decoding."""
    doubtful = [
        number for number, batch in enumerate(batches) if batch.inferred and batch.phase == "decode" and modes[number]
    ]
    if not doubtful:
        return batches
    steps = _signs(work, modes, tokens)
    if all(steps[number].prefill_kernel for number in doubtful):  # speculative decoding runs it in every step
        steps = [replace(step, prefill_kernel=False) for step in steps]

    # More requests take longer and may fit no graph, so a step is held against those of its own size.
    by_requests: dict[int, list[_Signs]] = defaultdict(list)
    most_requests = dict.fromkeys(_COMPLETENESS.values(), 0)
    for number in doubtful:
        requests = batches[number].requests or 1
        completeness = _COMPLETENESS[modes[number]]
        by_requests[requests].append(steps[number])
        most_requests[completeness] = max(most_requests[completeness], requests)
    quick_ns = {requests: _quick_ns(alike, among=alike) for requests, alike in by_requests.items()}

    checked = list(batches)
    for number in doubtful:
        step = steps[number]
        requests = batches[number].requests or 1
        lesser_graphs = any(
            completeness > _COMPLETENESS[step.mode] and most >= requests for completeness, most in most_requests.items()
        )
        if step.lean_to_prefill(lesser_graphs=lesser_graphs, quick_ns=quick_ns[requests]) > 0:
            checked[number] = replace(batches[number], phase="prefill" if requests == 1 else "mixed")
    return checked


def _quick_ns(candidates: list[_Signs], *, among: list[_Signs]) -> int | None:
    """The candidates' lower quartile. None for a step or two that are alike, which could be of either phase."""
    if not candidates:
        return None
    times = sorted(step.compute_ns for step in candidates)
    quick = times[len(times) // 4]
    stands_out = len(candidates) < len(among) or times[-1] > _PREFILL_SLOWDOWN * quick
    return quick if stands_out or len(times) >= _MIN_ALIKE else None


def _signs(work: pd.DataFrame, modes: list[GraphMode | None], tokens: dict[int, int]) -> list[_Signs]:
    names = work["name"].cat.categories
    attention = work[work["is_attention"]]

    def steps_with(kernel: re.Pattern[str]) -> set[int]:
        return set(attention.loc[attention["name"].isin(list(filter(kernel.search, names))), "step"])

    prefilling, decoding, general = steps_with(_PREFILL_KERNEL), steps_with(_DECODE_KERNEL), steps_with(_GENERAL_KERNEL)
    if decoding - general:
        prefilling |= general
    surely_decoding = decoding - steps_with(_ROCM_DECODE_KERNEL)

    # A collective's time includes waiting for other ranks, which says nothing of this rank's batch.
    compute = work[~work["name"].isin(list(filter(is_communication, names)))]
    compute_ns = compute.groupby("step")["duration_ns"].sum().to_dict()
    return [
        _Signs(
            mode=mode,
            compute_ns=compute_ns.get(number, 0),
            prefill_kernel=number in prefilling,
            decode_kernel=number in decoding,
            has_decoding_requests=number in surely_decoding,
            lacks_prefill_kernel=bool(prefilling) and number not in prefilling,
            many_tokens=tokens.get(number, 0) > _MAX_DECODE_TOKENS,
        )
        for number, mode in enumerate(modes)
    ]
