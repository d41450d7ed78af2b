"""Synthetic recordings in each of rocprofv3's formats. Kernels follow real files, and the rest its source."""

import csv
import json
import sqlite3
from collections import defaultdict
from contextlib import closing, contextmanager
from itertools import count

import pytest

SECRET = "hunter2-in-the-environment"
CPU, GPU, OTHER_GPU = 0, 2, 3
MI300X = {"product_name": "AMD Instinct MI300X", "cu_count": 304, "wave_front_size": 64, "gfx_target_version": 90402}
AGENTS = {CPU: ("CPU", 0, {"product_name": "AMD EPYC"}), GPU: ("GPU", 0, MI300X), OTHER_GPU: ("GPU", 1, MI300X)}
LISTS = {"HIP": "hip_api", "HSA": "hsa_api", "MARKER": "marker_api", "RCCL": "rccl_api"}


class SyntheticProcess:
    """Times are in microseconds. A call takes 2, and GPU work starts once its launch and its stream are done."""

    secret = SECRET

    def __init__(self, pid=100, agent=GPU):
        self.pid, self.agent, self.now = pid, agent, 10**6
        self.kernels, self.copies, self.calls = [], [], []
        self.allocations = []
        self._free, self._correlations = defaultdict(int), count(1)

    @contextmanager
    def inside(self, name, domain="HIP_RUNTIME_API_EXT", message=None):
        call = {"name": name, "domain": domain, "message": message, "correlation": next(self._correlations)}
        start = self.now
        self.now += 1
        yield call["correlation"]
        self.now += 1
        self.calls.append(call | {"start": start * 1000, "end": self.now * 1000})

    def range(self, message):
        return self.inside("roctxThreadRangeA", "MARKER_CORE_RANGE_API", message)

    def call(self, name, domain="HIP_RUNTIME_API_EXT"):
        with self.inside(name, domain) as correlation:
            return correlation

    def kernel(self, name, us, stream=1, queue=1, correlation=None):
        correlation = correlation or self.call("hipLaunchKernel")
        self.kernels.append({"name": name, "queue": queue, **self._run(correlation, stream, us, (stream, queue))})

    def copy(self, direction, us, source, destination, size=4096):
        route = {"name": f"MEMORY_COPY_{direction}", "source": source, "destination": destination, "bytes": size}
        self.copies.append(route | self._run(self.call("hipMemcpyAsync"), 1, us, (1, 1)))

    def allocate(self, address, size, agent=GPU):
        """A size of 0 frees, and then no agent is recorded."""
        with self.inside("hipMalloc" if size else "hipFree") as correlation:
            facts = {"address": address, "size": size, "agent": agent if size else None, "correlation": correlation}
            name = "MEMORY_ALLOCATION_ALLOCATE" if size else "MEMORY_ALLOCATION_FREE"
            self.allocations.append(facts | {"name": name, "start": self.now * 1000, "end": self.now * 1000 + 1})

    def synchronize(self):
        with self.inside("hipDeviceSynchronize"):
            self.now = max(self.now, *self._free.values())

    def _run(self, correlation, stream, us, lane):
        start = max(self.now, self._free[lane])
        self._free[lane] = start + us
        return {"correlation": correlation, "stream": stream, "start": start * 1000, "end": (start + us) * 1000}


def write_rocpd(folder, *processes):
    path = folder / f"{processes[0].pid}_results.db"
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        for process in processes:
            for table, (columns, rows) in _tables(process).items():
                name = f"rocpd_{table}_0000_{process.pid}"
                database.execute(f"CREATE TABLE {name} (id INTEGER PRIMARY KEY, {', '.join(columns.split())})")
                database.executemany(f"INSERT INTO {name} VALUES (?{', ?' * len(columns.split())})", rows)
    return path


def _tables(process):
    strings = defaultdict(count(1).__next__)
    events = []

    def event(row):
        extras = {"message": row["message"]} if row.get("message") else {}
        events.append((len(events), strings[row.get("domain", "")], row["correlation"], 0, json.dumps(extras)))
        return None, row["start"], row["end"], len(events) - 1, strings[row["name"]]

    kernels = [(*event(k), process.agent, k["queue"], k["stream"], 1000, 2, 1, 256, 1, 1) for k in process.kernels]
    copies = [(*event(c), c["source"], c["destination"], c["stream"], c["bytes"]) for c in process.copies]
    calls = [(*event(call), process.pid) for call in process.calls]
    allocations = [
        (None, a["start"], "ALLOC" if a["size"] else "FREE", "REAL", a["agent"], a["address"], a["size"], process.pid)
        for a in process.allocations
    ]
    texts = [(number, text) for text, number in strings.items()]
    shape = " ".join(f"{size}_size_{axis}" for size in ("grid", "workgroup") for axis in "xyz")
    agents = [(agent, kind, index, json.dumps(facts)) for agent, (kind, index, facts) in AGENTS.items()]
    return {
        "string": ("string", [*texts, (0, SECRET)]),
        "info_process": ("pid environment", [(1, process.pid, json.dumps({"TOKEN": SECRET}))]),
        "info_agent": ("type type_index extdata", agents),
        "info_kernel_symbol": ("display_name", texts),
        "event": ("category_id stack_id correlation_id extdata", events),
        "kernel_dispatch": (f"start end event_id kernel_id agent_id queue_id stream_id {shape}", kernels),
        "memory_copy": ("start end event_id name_id src_agent_id dst_agent_id stream_id size", copies),
        "memory_allocate": ("start type level agent_id address size tid", allocations),
        "region": ("start end event_id name_id tid", calls),
    }


def write_json(folder, *processes, **options):
    path = folder / f"{processes[0].pid}_results.json"
    path.write_text(json.dumps({"rocprofiler-sdk-tool": list(map(_run, processes))}, **options))
    return path


def _run(process):
    domains = defaultdict(list)

    def handle(agent):
        return {"handle": 37000 + agent}

    def record(row, domain):
        domains[domain].append(row["name"])
        return {
            "size": 184,
            "kind": list(domains).index(domain),
            "operation": len(domains[domain]) - 1,
            "thread_id": process.pid,
            "correlation_id": {"internal": row["correlation"], "external": 0},
            "start_timestamp": row["start"],
            "end_timestamp": row["end"],
            "stream_id": {"handle": row.get("stream", 0)},
        }

    records = {name: [] for name in ("kernel_dispatch", *LISTS.values(), "memory_copy")}
    for number, kernel in enumerate(process.kernels):
        dispatch = {"size": 72, "agent_id": handle(process.agent), "queue_id": {"handle": kernel["queue"]}}
        shape = {"grid_size": {"x": 1000, "y": 2, "z": 1}, "workgroup_size": {"x": 256, "y": 1, "z": 1}}
        info = {"dispatch_info": dispatch | shape | {"kernel_id": number}}
        records["kernel_dispatch"].append(record(kernel, "KERNEL_DISPATCH") | info)
    for copy in process.copies:
        route = {"src_agent_id": handle(copy["source"]), "dst_agent_id": handle(copy["destination"])}
        records["memory_copy"].append(record(copy, "MEMORY_COPY") | route | {"bytes": copy["bytes"]})
    for each in process.allocations:
        block = {
            "agent_id": handle(each["agent"] or 0),
            "address": hex(each["address"]),
            "allocation_size": each["size"],
        }
        records.setdefault("memory_allocation", []).append(record(each, "MEMORY_ALLOCATION") | block)
    for call in process.calls:
        arguments = {"args": [{"name": "text", "value": '}],{"size":1,"kind":2}]'}]}
        records[LISTS[call["domain"].partition("_")[0]]].append(record(call, call["domain"]) | arguments)
    return {
        "metadata": {"pid": process.pid, "command": ["train", f"--token={SECRET}"]},
        "agents": [
            {"id": handle(agent), "type": 2 if kind == "GPU" else 1, "gpu_index": index, **facts}
            for agent, (kind, index, facts) in AGENTS.items()
        ],
        "strings": {
            "buffer_records": [{"kind": kind, "operations": names} for kind, names in domains.items()],
            "marker_api": [{"key": c["correlation"], "value": c["message"]} for c in process.calls if c["message"]],
        },
        "kernel_symbols": [
            {"size": 88, "kernel_id": number, "formatted_kernel_name": kernel["name"]}
            for number, kernel in enumerate(process.kernels)
        ],
        "buffer_records": records,
    }


def write_csv(folder, *processes):
    """Several processes are written as `rocpd convert` does, with a Guid and one file for all calls."""
    files = defaultdict(list)
    for process in processes:
        guid = {"Guid": f"0000-{process.pid}"} if processes[1:] else {}
        for content, row in _csv_rows(process):
            files["region_trace" if guid and "_api" in content else content].append(guid | row)
    for content, rows in files.items():
        with (folder / f"{processes[0].pid}_{content}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0], quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
    return folder / f"{processes[0].pid}_kernel_trace.csv"


def _csv_rows(process):
    def timed(row):
        return {"Correlation_Id": row["correlation"], "Start_Timestamp": row["start"], "End_Timestamp": row["end"]}

    shape = dict(zip("XYZ", [(1000, 256), (2, 1), (1, 1)], strict=True))
    sizes = {f"{size}_Size_{axis}": shape[axis][i] for i, size in enumerate(("Grid", "Workgroup")) for axis in shape}
    for kernel in process.kernels:
        where = {"Agent_Id": f"Agent {process.agent}", "Queue_Id": kernel["queue"], "Stream_Id": kernel["stream"]}
        named = {"Kind": "KERNEL_DISPATCH", "Dispatch_Id": 1, "Kernel_Name": kernel["name"]}
        yield "kernel_trace", named | where | timed(kernel) | sizes
    for copy in process.copies:
        route = {"Source_Agent_Id": f"Agent {copy['source']}", "Destination_Agent_Id": f"Agent {copy['destination']}"}
        yield "memory_copy_trace", {"Direction": copy["name"], "Stream_Id": copy["stream"]} | route | timed(copy)
    for each in process.allocations:
        named = {"Operation": each["name"], "Agent_Id": f"Agent {each['agent']}" if each["size"] else ""}
        block = {"Allocation_Size": each["size"], "Address": f"0x{each['address']:016x}"}
        yield "memory_allocation_trace", named | block | timed(each)
    for call in process.calls:
        named = {"Domain": call["domain"], "Function": call["message"] or call["name"]}
        thread = {"Process_Id": process.pid, "Thread_Id": process.pid}
        yield f"{LISTS[call['domain'].partition('_')[0]]}_trace", named | thread | timed(call)
    for agent, (kind, _, facts) in AGENTS.items():
        listed = {fact.title(): facts.get(fact, 0) for fact in MI300X}
        yield "agent_info", {"Node_Id": agent, "Logical_Node_Id": agent, "Agent_Type": kind} | listed


WRITERS = {"rocpd": write_rocpd, "json": write_json, "csv": write_csv}


@pytest.fixture
def writers():
    return WRITERS


@pytest.fixture(params=WRITERS)
def write(request, tmp_path):
    """Writes some processes in each format in turn."""
    return lambda *processes: WRITERS[request.param](tmp_path, *processes)


@pytest.fixture
def new_process():
    return SyntheticProcess


@pytest.fixture
def process():
    return SyntheticProcess()
