"""Time the rocprof and jax plugins on synthetic recordings of a training run.

    python benchmarks/readers.py [--kernels 1000000] [--formats rocpd json csv xplane]

Every kernel has its launch. In the XPlane it also has its instruction's range on the host, and a fusion in the HLO.
Exit status 1 if `tl analyze` takes over 15 s or 1 GB for up to a million kernels.
"""

import argparse
import json
import os
import sqlite3
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import TL, measure

from tracelens_jax.schema import MESSAGES

LIMIT_SECONDS, LIMIT_MB, LIMIT_KERNELS = 15, 1000, 1_000_000
KERNELS_PER_STEP, KERNEL_NAMES, PERIOD_NS = 2000, 200, 20_000
AGENT = {"product_name": "AMD Instinct MI300X", "cu_count": 304, "wave_front_size": 64, "gfx_target_version": 90402}
NAMES = [f"void gemm_kernel<{n}, float>({', '.join(['float const*'] * 12)})" for n in range(KERNEL_NAMES)]
LAUNCH_NS, LAUNCHED_NS, KERNEL_NS = 1000, 6000, 10_000
"""Within a period: when the launch begins and returns, and when the kernel begins."""


def periods(kernels: int) -> Iterator[tuple[int, int, int, int]]:
    """Each kernel's correlation, the start of its period, its name's index and its end."""
    for number in range(kernels):
        start = 10**9 + number * PERIOD_NS
        sort = number % KERNEL_NAMES
        yield number + 1, start, sort, start + KERNEL_NS + 8000 + 40 * sort


def write_rocpd(folder: Path, kernels: int) -> Path:
    shape = ", ".join(f"{size}_size_{axis}" for size in ("grid", "workgroup") for axis in "xyz")
    tables = {
        "string": ("string", [(1, "HIP_RUNTIME_API_EXT"), (2, "hipLaunchKernel")]),
        "info_process": ("pid", [(1, 100)]),
        "info_agent": ("type, type_index, extdata", [(2, "GPU", 0, json.dumps(AGENT))]),
        "info_kernel_symbol": ("display_name", enumerate(NAMES)),
        "event": ("category_id, stack_id, extdata", ((n, 1, (n + 1) // 2, "{}") for n in range(1, 2 * kernels + 1))),
        "memory_copy": ("start, end, event_id, name_id, src_agent_id, dst_agent_id, stream_id, size", []),
        "region": (
            "start, end, event_id, name_id, tid",
            ((n, t + LAUNCH_NS, t + LAUNCHED_NS, 2 * n - 1, 2, 100) for n, t, _, _ in periods(kernels)),
        ),
        "kernel_dispatch": (
            f"start, end, event_id, kernel_id, agent_id, queue_id, stream_id, {shape}",
            (
                (n, t + KERNEL_NS, end, 2 * n, sort, 2, 1, 1, 2**20, 1, 1, 256, 1, 1)
                for n, t, sort, end in periods(kernels)
            ),
        ),
    }
    with closing(sqlite3.connect(path := folder / "100_results.db")) as database, database:
        for table, (columns, rows) in tables.items():
            database.execute(f"CREATE TABLE rocpd_{table}_0 (id INTEGER PRIMARY KEY, {columns})")
            database.executemany(f"INSERT INTO rocpd_{table}_0 VALUES (?, ?{', ?' * columns.count(',')})", rows)
    return path


def write_json(folder: Path, kernels: int) -> Path:
    record = (
        '{"size":184,"kind":%d,"operation":0,"thread_id":100,"correlation_id":{"internal":%d,"external":0},'
        '"start_timestamp":%d,"end_timestamp":%d,"stream_id":{"handle":1}'
    )
    dispatch = record + (
        ',"dispatch_info":{"size":72,"agent_id":{"handle":2},"queue_id":{"handle":1},"kernel_id":%d,"dispatch_id":1,'
        '"private_segment_size":0,"group_segment_size":0,"workgroup_size":{"x":256,"y":1,"z":1},'
        '"grid_size":{"x":1048576,"y":1,"z":1}}}'
    )
    lists = {
        "kernel_dispatch": (dispatch % (0, n, t + KERNEL_NS, end, sort) for n, t, sort, end in periods(kernels)),
        "hip_api": (record % (1, n, t + LAUNCH_NS, t + LAUNCHED_NS) + "}" for n, t, _, _ in periods(kernels)),
    }
    domains = [{"kind": "KERNEL_DISPATCH"}, {"kind": "HIP_RUNTIME_API_EXT", "operations": ["hipLaunchKernel"]}]
    outline = {
        "metadata": {"pid": 100},
        "agents": [{"id": {"handle": 2}, "type": 2, "gpu_index": 0, **AGENT}],
        "strings": {"buffer_records": domains},
        "kernel_symbols": [{"kernel_id": n, "formatted_kernel_name": name} for n, name in enumerate(NAMES)],
    }
    with (path := folder / "100_results.json").open("w") as file:
        file.write(f'{{"rocprofiler-sdk-tool":[{json.dumps(outline)[:-1]},"buffer_records":{{')
        for key, records in lists.items():
            file.write(f'"{key}":[{next(records)}')
            file.writelines(f",{each}" for each in records)
            file.write("],")
        file.write('"memory_copy":[]}}]}')
    return path


def write_csv(folder: Path, kernels: int) -> Path:
    timed = "Correlation_Id,Start_Timestamp,End_Timestamp"
    with (folder / "100_hip_api_trace.csv").open("w") as file:
        file.write(f"Domain,Function,Process_Id,Thread_Id,{timed}\n")
        call = '"HIP_RUNTIME_API_EXT","hipLaunchKernel",100,100'
        file.writelines(f"{call},{n},{t + LAUNCH_NS},{t + LAUNCHED_NS}\n" for n, t, _, _ in periods(kernels))
    shape = ",".join(f"{size}_Size_{axis}" for size in ("Workgroup", "Grid") for axis in "XYZ")
    with (path := folder / "100_kernel_trace.csv").open("w") as file:
        file.write(f"Kind,Agent_Id,Queue_Id,Stream_Id,Dispatch_Id,Kernel_Name,{timed},{shape}\n")
        file.writelines(
            f'"KERNEL_DISPATCH","Agent 2",1,1,{n},"{NAMES[sort]}",{n},{t + KERNEL_NS},{end},256,1,1,1048576,1,1\n'
            for n, t, sort, end in periods(kernels)
        )
    return path


def hlo_module() -> bytes:
    """A fusion for each kernel of a step, in 100 layers."""

    def instruction(number: int, name: str, opcode: str, size: int, **more: object) -> dict[str, object]:
        shape = {"element_type": 16, "dimensions": [1024 + size, 1024]}
        return {"id": number, "name": name.encode(), "opcode": opcode.encode(), "shape": shape, **more}

    bodies, entry = [], []
    for n in range(KERNELS_PER_STEP):
        size = n % KERNEL_NAMES
        inside = [
            instruction(0, f"in.{n}", "parameter", size),
            instruction(1, f"tanh.{n}", "tanh", size, operand_ids=[0]),
        ]
        bodies.append({"id": n, "root_id": 1, "instructions": inside})
        source = {"scope": f"jit(step)/jvp(layer_{n % 100})/tanh".encode(), "file": b"model.py", "line": 1 + size}
        links = {"operand_ids": [2 * n], "called_ids": [n], "metadata": source}
        entry.append(instruction(2 * n, f"argument.{n}", "parameter", size))
        entry.append(instruction(2 * n + 1, f"loop_tanh_fusion.{n}", "fusion", size, **links))
    computations = [*bodies, {"id": KERNELS_PER_STEP, "root_id": 1, "instructions": entry}]
    return bytes(MESSAGES["Hlo"](module={"computations": computations}).SerializeToString())


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, value: int) -> bytes:
    return varint(number << 3) + varint(value)


def write_xplane(folder: Path, kernels: int) -> Path:
    ids: dict[str, int] = {}

    def id_of(name: str) -> int:
        return ids.setdefault(name, len(ids) + 1)

    def stats(**values: int | str) -> bytes:
        """As an event's field 4. A stat has its name's id in field 1, and an integer in 4 or a text's id in 7."""
        messages = [
            field(1, id_of(key)) + (field(4, value) if isinstance(value, int) else field(7, id_of(value)))
            for key, value in values.items()
        ]
        return b"".join(varint(4 << 3 | 2) + varint(len(message)) + message for message in messages)

    def event(name: str, start: int, end: int, own_stats: bytes = b"") -> bytes:
        return field(1, id_of(name)) + field(2, start * 1000) + field(3, (end - start) * 1000) + own_stats

    hlo_ops = [f"loop_tanh_fusion.{n}" for n in range(KERNELS_PER_STEP)]
    program = {"tf_op": "XlaModule:", "hlo_module": "jit_step", "program_id": 1}
    of_instruction = [stats(hlo_op=name, name=f"jit(step)/{name}", **program) for name in hlo_ops]
    of_kernel = stats(kernel_details="regs:32 grid:4096,1,1 block:256,1,1 occ_pct:0")
    host, device = [], []
    for n, start, sort, end in periods(kernels):
        index = (n - 1) % KERNELS_PER_STEP
        if index == 0:
            host.append(event("PjitFunction(step)", start, start + KERNELS_PER_STEP * PERIOD_NS - 1))
        shared = stats(correlation_id=n) + of_instruction[index]
        host.append(event(hlo_ops[index], start + 1, start + LAUNCHED_NS + 1))
        host.append(event("hipModuleLaunchKernel", start + LAUNCH_NS, start + LAUNCHED_NS, shared))
        device.append(event(f"loop_tanh_fusion_{sort}", start + KERNEL_NS, end, shared + of_kernel))

    names = [{"key": key, "value": {"name": name.encode()}} for name, key in ids.items()]
    module = {"key": 1, "value": {"name": b"jit_step(1)", "stats": [{"content": hlo_module()}]}}
    planes = [{"name": b"/host:metadata", "event_metadata": [module]}] + [
        {
            "name": plane,
            "lines": [{"id": 1, "name": line, "events": events}],
            "event_metadata": names,
            "stat_metadata": names,
        }
        for plane, line, events in [(b"/device:GPU:0", b"Stream #1", device), (b"/host:CPU", b"python", host)]
    ]
    (path := folder / "host.xplane.pb").write_bytes(MESSAGES["Space"](planes=planes).SerializeToString())
    return path


WRITERS = {"rocpd": write_rocpd, "json": write_json, "csv": write_csv, "xplane": write_xplane}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kernels", type=int, default=LIMIT_KERNELS)
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    arguments = parser.parse_args()
    os.environ["TRACELENS_CACHE"] = "off"
    is_too_costly = False
    print(f"{arguments.kernels:,} synthetic kernels")
    for name in arguments.formats:
        with TemporaryDirectory() as folder:
            # A child's peak memory starts from its parent's, so the file is written in another process.
            with ProcessPoolExecutor(1) as writer:
                path = writer.submit(WRITERS[name], Path(folder), arguments.kernels).result()
            megabytes = sum(file.stat().st_size for file in Path(folder).iterdir()) / 1e6
            cost = measure(*TL, "analyze", path)
        print(
            f"  {name:<7} {megabytes:5,.0f} MB: tl analyze takes {cost.seconds:5.1f} s and {cost.largest_mb:6,.0f} MB"
        )
        is_too_costly |= cost.seconds > LIMIT_SECONDS or cost.largest_mb > LIMIT_MB
    return int(is_too_costly and arguments.kernels <= LIMIT_KERNELS)


if __name__ == "__main__":
    sys.exit(main())
