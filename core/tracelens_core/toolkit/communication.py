"""Which kernels exchange data with other GPUs or wait for them, going by their names.

A kernel that fuses a collective with a norm counts, since the exchange is most of its time. One that fuses it with a
GEMM does not, and neither do the helpers that only prepare a rank's own buffers.
"""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

Collective = Literal[
    "all_reduce", "reduce_scatter", "all_gather", "all_to_all", "send_recv",
    "broadcast", "barrier", "gather", "scatter", "reduce",
]  # fmt: skip


class _Kernels(NamedTuple):
    library: str
    collective: Collective | None
    pattern: str


# Most kernels are named after their collective: SGLang's `all_reduce_1shot_push_kernel`, TensorRT-LLM's
# `moeAllToAllKernel`, AITER's `allgather_vec`. Only the function's own name counts, because compute kernels have such
# words in their namespaces and template arguments. The look-behind keeps out `small_gather`.
_ALL = r"(?:All|(?<![A-Za-z])all)"
_NAMED_AFTER: dict[Collective, str] = {
    "all_reduce": rf"{_ALL}_?[Rr]educe",
    "reduce_scatter": r"[Rr]educe_?[Ss]catter",
    "all_gather": rf"{_ALL}_?[Gg]ather",
    "all_to_all": rf"{_ALL}_?(?:[Tt]o|2)_?[Aa]ll",
}

# The others. The first match wins. ROCm leaves some names mangled, with a length in place of `::`.
_IN = r"(?:::|\d+)"
_KERNELS = (
    _Kernels("NCCL", "send_recv", r"nccl(?:Dev)?Kernel_SendRecv"),
    _Kernels("NCCL", "broadcast", r"nccl(?:Dev)?Kernel_Broadcast|ncclBroadcast"),
    _Kernels("NCCL", "reduce", r"nccl(?:Dev)?Kernel_Reduce_"),
    _Kernels("NCCL", "gather", r"nccl(?:Dev)?Kernel_Gather"),
    _Kernels("NCCL", "scatter", r"nccl(?:Dev)?Kernel_Scatter"),
    # The fourth template argument makes it stop half way.
    _Kernels("PyTorch", "reduce_scatter", r"two_shot_all_reduce_kernel<[^,]+, \d+, \d+, true"),
    _Kernels("PyTorch", "barrier", rf"symmetric_memory{_IN}barrier_kernel"),
    _Kernels("PyTorch", None, rf"symmetric_memory{_IN}(?:put|wait)_signal_kernel|multimem_one_shot_reduce_kernel"),
    _Kernels("Transformer Engine", None, r"userbuffers"),
    _Kernels("HybridEP", "all_to_all", rf"hybrid_ep{_IN}(?:dispatch|combine)_kernel"),
    _Kernels("HybridEP", "barrier", rf"hybrid_ep{_IN}device_sync_kernel"),
    _Kernels("HybridEP", "all_gather", r"\bag_nvl_kernel"),
    _Kernels("DeepEP", "barrier", rf"deep_ep{_IN}[\w:]*barrier"),
    _Kernels("DeepEP", "send_recv", rf"deep_ep{_IN}[\w:]*pp_(?:send|recv)"),
    _Kernels("DeepEP", "all_to_all", rf"(?:deep_ep{_IN}|dpsk::ep::internode)[\w:]*(?:dispatch|combine)"),
    _Kernels("DeepEP", None, rf"deep_ep{_IN}|dpsk::ep::internode"),
    _Kernels("vLLM", "all_reduce", r"cross_device_reduce_[12]stage|quickreduce|minimax_reduce_\w*lamport"),
    _Kernels("vLLM", "barrier", r"^_peer_barrier_kernel"),
    _Kernels("vLLM", None, r"cross_device_reduce"),
    _Kernels("SGLang", "all_reduce", r"inkling_(?:multimem|ar)_"),
    _Kernels("SGLang", None, rf"nvlink_(?:push|pull)_kernel|ipc_a2a{_IN}|^_engram_gather_peer"),
    _Kernels("TensorRT-LLM", "all_to_all", r"moeA2A(?:Sentinel)?(?:Dispatch|Combine)"),
    _Kernels("FlashInfer", "all_reduce", r"ar_rmsnorm_ws2_kernel|fp8_blockscale_2shot|cake_trtllm_moe_finalize"),
    _Kernels("FlashInfer", "all_reduce", r"pcie_ipc::(?:ipc_|push_oneshot)"),
    _Kernels("FlashInfer", "all_gather", r"pcie_ipc::all_gather::"),
    _Kernels("FlashInfer", "reduce_scatter", r"pcie_ipc::reduce_scatter::"),
    _Kernels("FlashInfer", "all_to_all", r"ulysses_a2a_kernel|\b(?:store|combine)_publish_\w*kernel"),
    _Kernels("FlashInfer", "barrier", r"UlyssesPcieBarrier|^barrier_triton_kernel"),
    _Kernels("FlashInfer", None, r"pcie_ipc(?:::|_ce_)|comm::dcp::FusedKernel|\bwait_(?:acks|combine|prefix)_kernel"),
    # Despite its name it sends the sums to every rank, ahead of a norm that is a kernel of its own.
    _Kernels("AITER", "all_reduce", r"reduce_scatter_cross_device"),
    _Kernels("MoRI", "all_to_all", r"Ep(?:Dispatch|Combine)(?:Int(?:er|ra)Node|LowLatencyAsync(?:Send|Recv)(?!Copy))"),
    _Kernels("MoRI", "all_to_all", r"^mori_ep_(?:internode_)?(?:dispatch|combine)_"),
    _Kernels("MoRI", "barrier", r"EpCombineSyncBarrier|^mori_ep_internode_combinesyncbarrier|shmem_barrier_all"),
    _Kernels("MoRI", "all_reduce", r"ReduceScatterAllGatherFused"),
    _Kernels("MoRI", "all_gather", r"FusedRing(?:Local|Remote)GatherKernel"),
    _Kernels("MoRI", "broadcast", r"OneShotBroadcastSdma"),
    _Kernels("NCCL, RCCL, MSCCL, NVSHMEM", None, r"(?i)(?<![a-z])(?:nccl|rccl|msccl|nvshmem|rocshmem)"),
)

_STAYS_ON_DEVICE = re.compile(
    r"^triton_(?:poi|red|per|tem|for|spl|mix|unk)_"  # Inductor names a kernel after its neighbours in the graph too
    r"|(?i:gemm(?!a)|matmul|prepare|sanitize|initialize)"
    r"|(?:^|_)(?:un)?pack_|_fill$|LocalReduce|^(?:de)?quantize_|get_dispatch_layout|_epilogue_impl|_prologue_impl"
)
_LONGEST_NAME = 2000


@lru_cache(maxsize=4096)
def library_of_kernel(name: str) -> str | None:
    """The communication library that it is from: `any` if only its name's words tell, and None for other work."""
    found = _find(name)
    return found.library if found else None


@lru_cache(maxsize=4096)
def collective_of_kernel(name: str) -> Collective | None:
    """None if the name does not tell, as with `ncclDevKernel_Generic`.

    Prefer a recorded `Collective name`: NCCL runs an all-to-all, and in some releases every collective, as `SendRecv`.
    """
    found = _find(name)
    return found.collective if found else None


def _find(name: str) -> _Kernels | None:
    name = name[:_LONGEST_NAME].replace("(anonymous namespace)::", "")
    function = _function_name(name)
    if _STAYS_ON_DEVICE.search(function):
        return None
    listed = next((kernels for kernels in _KERNELS if re.search(kernels.pattern, name)), None)
    if listed and listed.collective:
        return listed
    for collective, pattern in _NAMED_AFTER.items():
        if re.search(pattern, function):
            return _Kernels("any", collective, pattern)
    return listed


def _function_name(name: str) -> str:
    """`reduce` of `void ns::reduce<float>(int)`. A mangled name stays whole."""
    qualified = re.split(r"[<(]", name, maxsplit=1)[0]
    return re.split(r"::| ", qualified.rstrip())[-1]
