"""What a rank recorded about each of its collectives. The facts lie on the kernel, the op or the range around it."""

import json
import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tracelens_core import DTYPE_BYTES, Collective, Event, Kind, Role, Tree, dtype_name
from tracelens_core.toolkit.collectives import PEER_COPY, PIPELINE_GROUP, UNKNOWN
from tracelens_core.toolkit.communication import collective_of_kernel
from tracelens_core.toolkit.grouping import first_rows, group_numbers

_SPELLINGS = {
    "all_reduce": r"all_?reduce",
    "reduce_scatter": r"reduce_?scatter",
    "all_gather": r"all_?gather",
    "all_to_all": r"all_?to_?all",
    "send_recv": r"send|recv",
    **{name: name for name in ("broadcast", "barrier", "gather", "scatter", "reduce", "coalesced")},
}
_RANGE = re.compile(r"\A(?:nccl|xccl|gloo):")
_SIZED_OP = re.compile(r"\Ac10d::_(?:allgather|reduce_scatter)_base_|\A(?:vllm|symm_mem|sglang)::\w*all_reduce")
_TRANSFER_OP = re.compile(r"\Ac10d::(?:send|recv_)\Z")
_LIBRARY_CALL = re.compile(r"\Anccl[A-Z]")
_RANKS_IN_NAME = re.compile(r"cross_device_reduce_[12]stage(?:<[^,]+, (\d{1,3})[,>]|I\w+?Li(\d{1,3})E)")
_PEERS = re.compile(r"(\d{1,9})(->|<-)(\d{1,9})")
_RANK_LIST = re.compile(r"\[(?:(?:0|[1-9]\d{0,8}), ?)*(?:0|[1-9]\d{0,8})\]")


class _Records(NamedTuple):
    """Where one collective left its traces."""

    event: Event
    details: Mapping[str, Any]
    range: Event | None
    """Such as `nccl:all_reduce`."""
    op: Event | None
    """One whose arguments are the buffers, or name the peer."""


def describe_collectives(tree: Tree, event_ids: ArrayLike) -> list[Collective]:
    """For each communication kernel or copy, or each range such as `gloo:all_reduce`."""
    ids = np.asarray(event_ids, np.intp)
    ranges = tree.nearest(ids, tree.recorded_ids(_RANGE, Kind.ANNOTATION))
    recorders, ops = (tree.nearest(ids, tree.recorded_ids(names)) for names in (Role.COLLECTIVE_WRAPPER, _SIZED_OP))
    library_calls = tree.nearest(ids, tree.recorded_ids(_LIBRARY_CALL, Kind.ANNOTATION))
    if len(ids) and tree.event(ids[0]).kind == Kind.ANNOTATION:  # the range of a transfer outlives its op
        ops = np.maximum(ops, tree.running(ids, tree.column(ids, "start_ns"), tree.recorded_ids(_TRANSFER_OP)))
    # Most calls repeat, so only one of each that were recorded alike is looked at.
    tables = [tree.table(np.where(found < 0, ids, found)) for found in (ids, ranges, recorders, ops, library_calls)]
    keys = [key for table in tables for key in (table["name"].cat.codes, table["signature"], table["details"])]
    alike = group_numbers(*keys)
    described = [
        _describe(
            tree,
            _Records(
                event=tree.event(ids[row]),
                details=_details(tree, ids[row], library_calls[row], recorders[row]),
                range=tree.event(ranges[row]) if ranges[row] >= 0 else None,
                op=tree.event(ops[row]) if ops[row] >= 0 else None,
            ),
        )
        for row in first_rows(alike)
    ]
    return [described[number] for number in alike.tolist()]


def _details(tree: Tree, *events: int) -> dict[str, Any]:
    return {name: value for event in events if event >= 0 for name, value in tree.details(event).items()}


def _describe(tree: Tree, records: _Records) -> Collective:
    details = records.details
    name = _name(records)
    group = details.get("group")
    listed = _group_of_transfers(tree) if _peer_argument(records) is not None else _listed_group(tree, group)
    # A list of more than 30 ranks is cut short on the event; the header has it whole.
    members = _rank_list(str(details.get("group_ranks"))) or _rank_list(str(listed.get("ranks")))
    size = details.get("group_size") or len(members) or _group_size_from_shapes(name, records)
    rank = tree.recording.rank
    source, destination = _peers(rank, members, records) if name == "send_recv" else (None, None)
    descriptions = (details.get("group_description"), listed.get("pg_desc"))
    return Collective(
        name=name,
        group=None if group is None else f"{group} {details.get('group_ranks', '')}".strip(),
        group_size=size,
        description=next((str(text) for text in descriptions if text and text != "undefined"), None),
        sequence=None if name == "send_recv" else details.get("sequence"),
        bytes=_message_bytes(name, records, size or tree.recording.world_size or 0),
        source=source,
        destination=destination,
        group_rank=members.index(rank) if rank in members else details.get("group_rank"),
    )


def _name(records: _Records) -> str:
    """The kernel's name counts last: NCCL runs an all-to-all, and RCCL anything, in a kernel named otherwise."""
    recorded = _spelt(records.details.get("collective", "")) or _spelt(records.range.name if records.range else "")
    by_event = PEER_COPY if records.event.kind == Kind.MEMCPY else collective_of_kernel(records.event.name)
    if recorded == "coalesced":  # it says only that they were a batch
        return by_event or recorded
    return recorded or by_event or UNKNOWN


@lru_cache(maxsize=1024)
def _spelt(text: str) -> str | None:
    return next((name for name, pattern in _SPELLINGS.items() if re.search(pattern, text, re.IGNORECASE)), None)


def _listed_groups(tree: Tree) -> list[Mapping[str, Any]]:
    info = tree.recording.metadata.get("distributedInfo")
    configs = info.get("pg_config") if isinstance(info, dict) else None
    return [config for config in configs if isinstance(config, dict)] if isinstance(configs, list) else []


def _listed_group(tree: Tree, group: str | None) -> Mapping[str, Any]:
    return next((config for config in _listed_groups(tree) if group and str(config.get("pg_name")) == group), {})


def _group_of_transfers(tree: Tree) -> Mapping[str, Any]:
    """gloo records no group. It can only be the rank's one group, or else is taken to be its pipeline's."""
    groups = _listed_groups(tree)
    if len(groups) > 1:
        groups = [group for group in groups if PIPELINE_GROUP.search(str(group.get("pg_desc")))]
    return groups[0] if len(groups) == 1 else {}


@lru_cache(maxsize=1024)
def _rank_list(text: str) -> list[int]:
    return list(json.loads(text)) if _RANK_LIST.fullmatch(text) else []


def _buffers(op: Event | None) -> list[float]:
    """The bytes of its output and input, where they are known."""
    sizes = [tensor.nbytes for tensor in op.inputs[:2] if tensor.is_tensor] if op else []
    return [size for size in sizes if size and not math.isnan(size)]


def _group_size_from_shapes(name: str, records: _Records) -> int | None:
    if in_name := _RANKS_IN_NAME.search(records.event.name):
        return int(in_name[1] or in_name[2])
    buffers = _buffers(records.op)
    return round(max(buffers) / min(buffers)) if name != "all_reduce" and len(buffers) == 2 else None


def _message_bytes(name: str, records: _Records, ranks: int) -> int | None:
    details = records.details
    elements = max(details.get("elements_in", 0), details.get("elements_out", 0))
    size: float = details.get("bytes") or elements * DTYPE_BYTES.get(dtype_name(details.get("dtype", "")) or "", 0)
    if not size and (buffers := _buffers(records.op)):
        size = max(buffers)
    elif not size and records.range and records.range.inputs:
        # The range has the input, which for a gather is one rank's share.
        size = records.range.inputs[0].nbytes * (ranks if "gather" in name else 1)
    return int(size) if 0 < size < 2**62 else None


def _peers(rank: int | None, members: list[int], records: _Records) -> tuple[int | None, int | None]:
    """The global ranks of the sender and the receiver. The range's name counts within the group."""
    if "source" in records.details or "destination" in records.details:
        return records.details.get("source", rank), records.details.get("destination", rank)
    if records.op and (peer := _peer_argument(records)) is not None and 0 <= peer < len(members):
        return (rank, members[peer]) if records.op.name.endswith("send") else (members[peer], rank)
    label = _PEERS.search(records.range.name) if records.range else None
    if not label or max(int(label[1]), int(label[3])) >= len(members):
        return None, None
    own, peer = members[int(label[1])], members[int(label[3])]
    return (own, peer) if label[2] == "->" else (peer, own)


def _peer_argument(records: _Records) -> int | None:
    """Its index in the group, where shapes were recorded."""
    inputs = records.op.inputs if records.op and _TRANSFER_OP.match(records.op.name) else ()
    return inputs[2].value if len(inputs) > 2 and isinstance(inputs[2].value, int) else None
