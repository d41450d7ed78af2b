"""Synthetic allocators for the tests of memory: one writes a trace's events, the other a snapshot."""

import pickle
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from tracelens_builtin import memory
from tracelens_builtin.memory.out_of_memory import out_of_memory_notices
from tracelens_builtin.memory.snapshot.contents import contents_of
from tracelens_builtin.memory.snapshot.replay import replay
from tracelens_builtin.memory.tables import memory_tables
from tracelens_core import Report, Source, Subject
from tracelens_core.pipeline.stages import Options, Pipeline
from tracelens_core.testing import TraceBuilder
from tracelens_core.toolkit.headline import table_rows

MB = 1_000_000
MIB = 1 << 20
CUDA, ROCM, CPU = (1, 0), (6, 0), (0, -1)


class Allocator:
    """Writes `[memory]` events at the trace's clock. A block is its address and its size."""

    def __init__(self, trace=None, device=CUDA, held=0, reserved=0):
        self.trace, self.device = trace or TraceBuilder(), device
        self.held, self.reserved = held, reserved
        self._addresses = count(1 << 40, 1 << 32)

    def allocate(self, size, address=None):
        block = (address or next(self._addresses), size)
        self.held += size
        self._write("[memory]", size, Addr=block[0])
        return block

    def free(self, *blocks):
        for address, size in blocks:
            self.held -= size
            self._write("[memory]", -size, Addr=address)

    def refuse(self, size):
        self._write("[OutOfMemory]", size)

    def op(self, name, size, *inputs, us=10, **options):
        """An op that allocates its result and launches a kernel."""
        with self.trace.op(name, *inputs, **options):
            block = self.allocate(size)
            self.trace.kernel("kernel", us)
        return block

    def _write(self, name, size, **args):
        trace, self.reserved = self.trace, max(self.reserved, self.held)
        args |= {
            "Bytes": size,
            "Total Allocated": self.held,
            "Total Reserved": 0 if self.device == CPU else self.reserved,
        }
        args |= {"Device Type": self.device[0], "Device Id": self.device[1]}
        trace.events.append({"ph": "i", "name": name, "pid": 100, "tid": trace.thread, "ts": trace.now, "args": args})
        trace.now += 1


def frame(file, line=1, function="f"):
    return {"filename": file, "line": line, "name": function}


def native(function):
    return frame("??", 0, function)


TORCH = "/venv/lib/python3.12/site-packages/torch"
FORWARD = [frame("/src/model.py", 10, "forward")]
BACKWARD = [native("torch::autograd::Engine::thread_main()")]
OPTIMIZER = [frame(f"{TORCH}/optim/adam.py", 200, "step"), frame("/src/train.py", 30, "main")]


class Snapshot:
    """Keeps a history, and lays out the segments at the dump. By default one segment holds everything."""

    def __init__(self, segments=((0, 1 << 36),), timed=True):
        self.segments, self.live, self.history, self.notes = dict(segments), {}, [], []
        self.is_expandable, self._timed, self._top = False, timed, 0

    def allocate(self, size, frames=FORWARD, address=None):
        address = self._top if address is None else address
        self._top = max(self._top, address + size + -size % 512)
        self.live[address] = (size, frames)
        self.record("alloc", address, size, frames)
        return address

    def free(self, address, frames=FORWARD):
        size, _ = self.live.pop(address)
        for action in ("free_requested", "free_completed"):
            self.record(action, address, size, frames)

    def refuse(self, size, frames=FORWARD, device_free=0):
        self.record("oom", device_free, size, frames)

    def record(self, action, address, size, frames=()):
        entry = {"action": action, "device_free" if action == "oom" else "addr": address, "size": size}
        self.history.append(entry | {"frames": list(frames)} | ({"time_us": self._now()} if self._timed else {}))

    def end_step(self, optimizer="AdamW"):
        self.notes.append({"stage": "END", "name": f"Optimizer.step#{optimizer}.step", "time_us": self._now() - 1})

    def dump(self):
        segments = [self._segment(address, size) for address, size in self.segments.items()]
        return {"segments": segments, "device_traces": [self.history], "external_annotations": self.notes}

    def save(self, path):
        path.write_bytes(pickle.dumps(self.dump()))
        return path

    def _now(self):
        return 1000 + len(self.history)

    def _segment(self, first, total):
        blocks, end = [], first
        for address, (size, frames) in sorted(self.live.items()):
            if first <= address < first + total:
                blocks += [{"size": address - end, "state": "inactive"}] if address > end else []
                rounded = size + -size % 512
                blocks.append({"size": rounded, "requested_size": size, "state": "active_allocated", "frames": frames})
                end = address + rounded
        blocks += [{"size": first + total - end, "state": "inactive"}] if end < first + total else []
        return {
            "device": 0,
            "address": first,
            "total_size": total,
            "blocks": blocks,
            "is_expandable": self.is_expandable,
        }


def report_of(snapshot):
    """What `tl memory` reads from a snapshot or its dump, without the half second that its worker takes to start."""
    timelines, notices = replay(contents_of(snapshot.dump() if isinstance(snapshot, Snapshot) else snapshot))
    report = _report(memory_tables(timelines), notices)
    report.notices[:0] = out_of_memory_notices(*(table_rows(report, n) for n in ("memory_oom", "memory_oom_holders")))
    return report


def memory_of(trace, step=None, with_findings=False):
    """The tables of memory of a builder or a file, in a fifth of the time that all tables take."""
    pipeline = Pipeline(Options(plugins=(), step=step))
    with TemporaryDirectory() as folder:
        path = trace.save(Path(folder, "t.json")) if isinstance(trace, TraceBuilder) else trace
        analysis = pipeline.attribute(pipeline.read(Source(path)))
    analysis = pipeline.advise(analysis) if with_findings else analysis
    report = _report(list(memory.add_tables(analysis)), analysis.tree.notices)
    evidence = {finding.kind: finding.evidence for finding in analysis.findings}
    return (report, evidence) if with_findings else report


def _report(tables, notices):
    report = Report(Subject(kind="memory", paths=("synthetic",)), notices=notices)
    for table in tables:
        report.add(table)
    return report


def held(report, table="memory_peak", key="holder", **wanted):
    """The bytes of each holder, or of each value of another column."""
    frame = report.tables["memory_by_role" if (table, key) == ("memory_peak", "role") else table]
    for column, value in wanted.items():
        frame = frame[frame[column] == value]
    return frame.groupby(key)["bytes"].sum().to_dict()


def words(run):
    """A screen as one line."""
    assert run.status == 0, run.err
    return " ".join(run.out.split())


def riddled(request, segments=((0, 20 * MIB),)):
    """Of 20 MiB, the blocks at 0, 7 and 12 are in use, which leaves gaps of 3, 4 and 2 MiB."""
    snapshot = Snapshot(segments)
    for address, size in ((0, 4 * MIB), (7 * MIB, 1 * MIB), (12 * MIB, 6 * MIB - 100)):
        snapshot.allocate(size, address=address)
    snapshot.refuse(request, OPTIMIZER, device_free=12345)
    return snapshot
