"""NVTX ranges, as ops and annotations; and marks, as instants."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tracelens_core import Coded, Interner, Kind, StoreBuilder
from tracelens_nsys import nccl, range_text
from tracelens_nsys.backward import number_backward_nodes
from tracelens_nsys.database import MISSING, Export
from tracelens_nsys.rows import distinct_rows, thread_lane, thread_lanes, times

_MARK = 34
_PUSH_POP = 59
_START_END = 60
_ACROSS_THREADS = "ranges across threads"


class Ranges(NamedTuple):
    has_ops: bool = False
    has_sizes: bool = False
    unfinished: int = 0
    """How many were left out because they never ended."""


def add_ranges(export: Export, builder: StoreBuilder, latest_ns: int) -> Ranges:
    """Nothing that was recorded rightly begins after `latest_ns`."""
    names, sizes = Interner[str](), Interner[str]()
    batches = []
    unfinished = 0
    numbers = ["start", "end", "eventType", "globalTid"]
    for rows in export.batches("NVTX_EVENTS", numbers, optional=["textId", "endGlobalTid"], text="text"):
        registered = export.names(rows["textId"])
        by_id = np.array(registered.values, object)[np.asarray(registered.codes)]
        rows["text"] = rows["text"].where(rows["text"] != "", by_id)
        _add_marks(builder, rows[rows["eventType"] == _MARK])

        rows = rows[rows["eventType"].isin([_PUSH_POP, _START_END])]
        # A range that was open at the end has no end; or, from nsys 2026.1, times on the machine's clock.
        is_finished = (rows["end"] != MISSING) & (rows["start"] <= latest_ns)
        unfinished += int((~is_finished).sum())
        if is_finished.any():
            batches.append(_parsed(rows[is_finished], names, sizes))
    if not batches:
        return Ranges(unfinished=unfinished)

    ranges = pd.concat(batches, ignore_index=True)
    batches.clear()
    sequence, forward_thread = number_backward_nodes(ranges, list(names))
    builder.add_intervals(
        kind=np.where(ranges["is_op"], np.int8(Kind.OP), np.int8(Kind.ANNOTATION)),
        name=Coded(ranges["name"], [range_text.usual_name(name) for name in names]),
        lane=_lanes(ranges),
        sequence=sequence,
        forward_thread=forward_thread,
        inputs=Coded(ranges["sizes"], [range_text.inputs_of(text) for text in sizes]),
        details=_details(export, ranges, list(names)),
        **times(ranges),
    )
    return Ranges(has_ops=bool(ranges["is_op"].any()), has_sizes=any(sizes), unfinished=unfinished)


def _details(export: Export, ranges: pd.DataFrame, names: list[str]) -> Coded:
    of_nccl = ranges[np.array([name.startswith("nccl") for name in names])[ranges["name"]]]
    found = nccl.collective_details(export, of_nccl.assign(name=[names[code] for code in of_nccl["name"]]))
    codes = np.zeros(len(ranges), np.int32)
    codes[list(found)] = 1 + np.arange(len(found))
    return Coded(codes, [{}, *found.values()])


def _add_marks(builder: StoreBuilder, marks: pd.DataFrame) -> None:
    builder.add_instants(name=marks["text"], lane=thread_lanes(marks["globalTid"]), time_ns=marks["start"])


def _parsed(rows: pd.DataFrame, names: Interner[str], sizes: Interner[str]) -> pd.DataFrame:
    """With numbers in place of the text: `name` and `sizes` point into the tables, which this extends."""
    parts = range_text.split(rows["text"].tolist())
    has_sequence = (parts.sequence != "").to_numpy()
    sequence = np.full(len(rows), -1)
    sequence[has_sequence] = parts.sequence[has_sequence].astype(np.int64)

    codes, distinct = pd.factorize(parts.name)
    facts = pd.DataFrame({"name": codes, "has_sequence": has_sequence, "has_op_id": parts.op_id != ""}, dtype=np.int64)
    forms = distinct_rows(facts, ["name", "has_sequence", "has_op_id"])
    verdicts = [
        range_text.is_op(distinct[name], has_sequence=seq, has_op_id=op_id) for name, seq, op_id in forms.values
    ]
    is_op = np.array(verdicts, bool)[np.asarray(forms.codes)] & (rows["eventType"] == _PUSH_POP)
    return rows[["start", "end", "globalTid"]].assign(
        name=names.numbers(distinct)[codes],
        sizes=sizes.numbers(parts.sizes.tolist()),
        is_op=is_op,
        sequence=np.where(is_op, sequence, -1),
        crosses_threads=(rows["endGlobalTid"] > 0) & (rows["endGlobalTid"] != rows["globalTid"]),
    )


def _lanes(ranges: pd.DataFrame) -> Coded:
    """A range that ends on another thread holds nothing of the thread that began it, so it gets a lane apart."""
    codes, places = distinct_rows(ranges.astype({"crosses_threads": np.int64}), ["globalTid", "crosses_threads"])
    return Coded(
        codes,
        [
            thread_lane(thread)._replace(tid=_ACROSS_THREADS) if crosses else thread_lane(thread)
            for thread, crosses in places
        ],
    )
