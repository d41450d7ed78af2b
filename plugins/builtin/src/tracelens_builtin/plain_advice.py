"""Advice for a program that is not PyTorch, where no plugin words it for the program's own framework."""

import re
from collections.abc import Generator
from dataclasses import replace

from tracelens_core import Analysis, Finding, Job, Kind, Report, Role, hookimpl

_PYTORCH_KERNEL = re.compile(r"at::(?:native|cuda)|c10::|_ZN2at|pytorch_|\Atriton_(?:poi|red|per|tem|for)_")
_PYTORCH_WORD = re.compile(
    r"(?i:torch|sdpa)|DataLoader|_workers|non_blocking|pin_memory|DDP|FSDP|no_sync|autocast|channels_last|fused=True"
    r"|\bF\.\w|\.item\(|empty_cache|wait_event|record_function|TunableOp|vLLM"
)
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")

_BY_KIND = {
    "launch_bound": "Capture the launches in a CUDA or HIP graph, or give each kernel more work.",
    "host_sync": "Keep values on the device or read them less often; copy asynchronously, from pinned memory.",
    "host_stall": "Speed it up, do it less often, or move it to another thread.",
    "data_loading": "Load the next batches ahead of time, in other threads or processes.",
    "allocator": "Allocate once and reuse the buffers, or take them from a pool (cudaMallocAsync, hipMallocAsync).",
    "exposed_transfers": "Copy from pinned memory, ahead of time and on another stream; or move less.",
    "exposed_communication": "Overlap it with independent compute, or give each rank more work.",
    "precision": "If accuracy allows, give the products 16-bit operands.",
    "unfused_attention": "Use a fused kernel, such as FlashAttention or cuDNN's, which never writes the scores out.",
    "fuse": "Merge these kernels into one, so that the values between them stay in registers.",
    "layout_copies": "Keep the tensors in the layout that their consumers need: for convolutions, channels last.",
    "below_roofline": "Try another kernel or library for these shapes, and check the GPU's clocks.",
    "decode_bandwidth": "Raise the batch; or, for this saving, quantise the 16-bit weights to 8 bits.",
}
_SETTINGS = re.compile(r" \((?:n_microbatches|Schedule|split_spec|router_aux)[^()]*\)")
"""Advice on pipelines and experts holds in any framework, but for PyTorch's names in brackets."""
_OTHERWISE = "Remove that work, or do it less often."


@hookimpl
def word_advice(finding: Finding, analysis: Analysis) -> str | None:
    return None if analysis.once(_is_pytorch) else _in_plain_terms(finding)


@hookimpl(wrapper=True)
def add_job_findings(job: Job) -> Generator[None, list[list[Finding]], list[list[Finding]]]:
    answers = yield
    if job.profiler is None or any(map(_shows_pytorch, job.reports.values())):
        return answers
    return [[replace(finding, advice=_in_plain_terms(finding)) for finding in found] for found in answers]


def _in_plain_terms(finding: Finding) -> str:
    """Advice that names nothing of PyTorch's stays. Of an unknown kind's, only such sentences do."""
    if not _PYTORCH_WORD.search(finding.advice):
        return _SETTINGS.sub("", finding.advice)
    plain = [sentence for sentence in _SENTENCE_END.split(finding.advice) if not _PYTORCH_WORD.search(sentence)]
    return _BY_KIND.get(finding.kind) or " ".join(plain) or _OTHERWISE


def _is_pytorch(analysis: Analysis) -> bool:
    """PyTorch's own profiler leaves `profiler` out. Under another, its kernels give it away even without ops."""
    tree = analysis.tree
    return bool(
        "profiler" not in tree.recording.metadata
        or tree.recorded_ids(Role.FRAMEWORK_OP).size
        or tree.recorded_ids(_PYTORCH_KERNEL, Kind.KERNEL).size
    )


def _shows_pytorch(report: Report) -> bool:
    has_ops = any(name.startswith("aten::") for name in report.tables["ops"]["name"])
    return has_ops or any(map(_PYTORCH_KERNEL.search, report.tables["kernels"]["name"]))
