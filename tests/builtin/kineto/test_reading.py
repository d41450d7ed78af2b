"""Files as people save them give the result of a clean one; what is no trace gets one line."""

import bz2
import gzip
import json
import lzma
import os
import random
import threading
import zipfile
from itertools import cycle

import pytest
from hypothesis import given, strategies as st
from support import mm, notice, one, rows, small_run

import tracelens_core
from tracelens_builtin.kineto.limits import MAX_EVENT_BYTES
from tracelens_builtin.kineto.reader import read_store
from tracelens_core import Kind, Source
from tracelens_core.store import inflate
from tracelens_core.testing import TraceBuilder

OLD = {"kernel": "Kernel", "cuda_runtime": "Runtime", "cpu_op": "Operator", "user_annotation": "Operator"}


def dumped(trace, events=None, **options):
    return json.dumps(trace.metadata | {"traceEvents": trace.events if events is None else events}, **options).encode()


FORMS = {
    "gzip": lambda t: gzip.compress(dumped(t)),
    "gzip members": lambda t: gzip.compress(dumped(t)[:500]) + gzip.compress(dumped(t)[500:]),
    "bz2": lambda t: bz2.compress(dumped(t)),
    "xz": lambda t: lzma.compress(dumped(t)),
    "sorted keys": lambda t: dumped(t, indent=4, sort_keys=True),
    "minified": lambda t: dumped(t, separators=(",", ":")),
    "BOM and CRLF": lambda t: b"\xef\xbb\xbf" + dumped(t, indent=1).replace(b"\n", b"\r\n"),
    "events first": lambda t: json.dumps({"traceEvents": t.events, "a": [{}, {}]} | t.metadata).encode(),
    "shuffled": lambda t: dumped(t, random.Random(0).sample(t.events, len(t.events))),
    "string ids": lambda t: dumped(t, [e | {"pid": str(e["pid"]), "tid": str(e["tid"])} for e in t.events]),
    "string times": lambda t: dumped(t, [e | {"ts": str(e["ts"]), "dur": str(e["dur"])} for e in t.events]),
    "relabelled pids": lambda t: dumped(t, [e | {"pid": f"rank 0: {e['pid']}"} for e in t.events]),
    "old categories": lambda t: dumped(t, [e | {"cat": OLD.get(e["cat"], e["cat"])} for e in t.events]),
    "floats for integers": lambda t: json.dumps(json.loads(dumped(t), parse_int=float)).encode(),
    "trailing comma": lambda t: dumped(t)[:-2] + b",]}",
    "log text after": lambda t: dumped(t)[:-1] + b', "INFO": ["a "b" c\n", oops]}',
}


@pytest.mark.parametrize(("form", "name"), [*zip(FORMS, cycle(["t.json", "t.json.gz"]))])
def test_form_of_the_file_changes_nothing(form, name, tmp_path):
    (tmp_path / name).write_bytes(FORMS[form](small_run()))
    report = tracelens_core.analyze(tmp_path / name)
    assert [(r["name"], r["count"], r["gpu_time_us"]) for r in rows(report, "ops")] == [
        ("aten::mm", 2, 200),
        ("aten::relu", 2, 40),
    ]
    assert one(report, "ops", name="aten::mm")["flops"] == 2 * 64 * 16 * 32
    assert [r["gpu_time_us"] for r in rows(report, "steps")] == [120, 120]
    assert (one(report, "timeline")["device"], report.subject.gpu.name) == (0, "H100 SXM")


@pytest.mark.parametrize("ending", [b"]", b"", b",\n"])
def test_bare_array_loads_with_or_without_its_end(ending, tmp_path):
    (tmp_path / "t.json").write_bytes(json.dumps(small_run().events).encode()[:-1] + ending)
    assert one(tracelens_core.analyze(tmp_path / "t.json"), "timeline")["compute_us"] == 240


def test_reads_from_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[gzip.compress(dumped(small_run()))], daemon=True).start()
    assert one(tracelens_core.analyze(pipe), "timeline")["compute_us"] == 240


JSON_LABELS = [
    '{"messages": [{"role": "user"}]}',
    '[{"k": "v"}, {"k": "w"}]',
    '{"a": "b", "id": 3}',
    'x"}], "ph": "X"}]',
]
BASES_NS = st.sampled_from([0, 4_450_000_000_000_000, 8_796_093_022_000_000, 1_712_195_495_519_689_047])


@given(BASES_NS, st.lists(st.tuples(st.integers(1, 10**10), st.integers(0, 10**9)), min_size=1, max_size=20))
def test_times_are_exact_to_the_nanosecond(tmp_path_factory, base, pairs):
    def written(ns):
        return f"{ns // 1000}.{ns % 1000:03}"

    events = (f'{{"ph":"X","cat":"cpu_op","name":"a","ts":{written(base + s)},"dur":{written(d)}}}' for s, d in pairs)
    (path := tmp_path_factory.getbasetemp() / "times.json").write_text(f"[{','.join(events)}]")
    read = read_store(Source(path)).intervals
    assert sorted(zip(read.start.tolist(), read.duration.tolist(), strict=True)) == sorted(
        (base + s, d) for s, d in pairs
    )


@pytest.mark.parametrize(
    ("written", "name", "fault"),
    [
        (b'say "hi", "you": {x}', 'say "hi", "you": {x}', "bare quotes"),
        *((label.encode(), label, "bare quotes") for label in JSON_LABELS),
        (b'a"b', 'a"b', "bare quotes"),
        (b"tab\there\nline", "tab\there\nline", "control characters"),
        (b"f\xff\x01", "f\ufffd\x01", "not UTF-8"),
        (rb"torch\cuda\nn.py", r"torch\cuda\nn.py", "bare backslashes"),
        (b"C:\\logs\\", "C:\\logs\\", "bare backslashes"),
    ],
)
def test_names_that_the_profiler_left_unescaped(written, name, fault, trace, tmp_path):
    with trace.annotation("@"):
        mm(trace, 7)
    (path := tmp_path / "t.json").write_bytes(dumped(trace, indent=1).replace(b"@", written))
    assert [event.name for event in tracelens_core.load(path).find(kind=Kind.ANNOTATION)] == [name]
    report = tracelens_core.analyze(path)
    assert fault in notice(report, "repaired")
    assert one(report, "ops")["gpu_time_us"] == 7


@pytest.mark.parametrize("value", [b"inf", b"-inf", b"nan", b"-nan(ind)", b"NaN", b"Infinity", b""])
def test_values_that_are_not_json_become_null(value, trace, tmp_path):
    trace.kernel("k", rate="@", kept=1)
    (path := tmp_path / "t.json").write_bytes(dumped(trace).replace(b'"@"', value))
    tree = tracelens_core.load(path)
    args = tree.args(next(tree.find(kind=Kind.KERNEL)))
    assert (args["rate"], args["kept"]) == (None, 1)


def test_broken_metadata_keeps_the_device(trace, tmp_path):
    trace.metadata = {"note": "@"} | trace.metadata
    mm(trace)
    (path := tmp_path / "t.json").write_bytes(dumped(trace).replace(b"@", b'say /"hi/"'))
    assert tracelens_core.analyze(path).subject.gpu.name == "H100 SXM"


def test_an_id_of_the_wrong_type_costs_no_time(trace):
    trace.kernel("k", 5)["args"] |= {"correlation": [1], "device": None}
    trace.kernel("k", 6)["args"]["correlation"] = 2**64 - 1
    trace.add("kernel", "k", 2000, 7, pid=0)["args"] = None
    assert one(trace.analyze(), "kernels")["gpu_time_us"] == 18


@pytest.mark.slow
@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress])
def test_a_cut_file_gives_what_it_holds(compress, trace, tmp_path, tl):
    for number in range(3000):
        trace.kernel(f"k{random.Random(number).random()}", 1)
    whole = compress(dumped(trace))
    (path := tmp_path / "t.json").write_bytes(whole[: len(whole) * 9 // 10])
    report = tl("analyze", path, "--json").json
    assert report["notices"][0]["code"] == "truncated"
    assert 2400 < sum(row["gpu_time_us"] for row in report["tables"]["kernels"]) < 3000


def test_processes_read_what_one_does(monkeypatch, tmp_path):
    trace = small_run(range(1, 2500))
    trace.events[9000]["name"] = "@"
    (path := tmp_path / "t.json").write_bytes(dumped(trace, indent=2).replace(b"@", b'a"b'))
    assert path.stat().st_size > 4 << 20
    report = tracelens_core.analyze(path, jobs=2)
    assert one(report, "timeline")["compute_us"] == sum(range(1, 2500)) + 20 * 2499
    assert notice(report, "repaired") == "Repaired invalid JSON: bare quotes (1)."


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("t.json", "{}")
    return path.read_bytes()


JAX = [
    {"ph": "M", "name": "process_name", "args": {"name": "/device:GPU:0"}},
    {"ph": "X", "name": "fusion", "ts": 1, "dur": 1},
]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"", "empty"),
        (b"{}", "traceEvents"),
        (b"[1, 2, 3]", "not the PyTorch profiler's"),
        (b'{"traceEvents": []}', "recording is empty"),
        (b'{"schemaVersion": 1, "deviceProp', "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"<!DOCTYPE html><html></html>", "HTML"),
        (b'{"schema": "1.1.1-chakra.0.0.4", "nodes": []}', "execution trace"),
        (b'{"Type": 79, "CudaEvent": {}}', "Nsight"),
        (b"SQLite format 3\0", "Nsight"),
        (b'{"context": {}, "prefill": {"summary_stats": []}}', "layerwise"),
        (json.dumps({"traceEvents": JAX}).encode(), "JAX"),
        (random.Random(0).randbytes(500), "not JSON"),
        (b"\x1f\x8b" + random.Random(0).randbytes(500), "damaged"),
        (dumped(small_run()) * 2, "several traces"),
        (zipped, "zip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_trace_is_named(content, named, tmp_path, tl):
    (path := tmp_path / "t.json").write_bytes(content(path) if callable(content) else content)
    assert tl("analyze", path).is_refusal(str(path), named)


def test_a_missing_file_is_named(tl):
    assert tl("analyze", "nowhere.json").is_refusal("nowhere.json", "no such file")


def test_a_flipped_bit_is_refused_not_believed(tmp_path, tl):
    data = bytearray(gzip.compress(dumped(small_run()), compresslevel=0))
    data[data.index(b'"dur": 100') + 7] ^= 2
    (path := tmp_path / "t.json.gz").write_bytes(data)
    assert tl("analyze", path).is_refusal("damaged")


@pytest.mark.parametrize(
    ("event", "named"),
    [
        (lambda: b'{"name": "' + b"x" * (MAX_EVENT_BYTES + 1) + b'"}', "larger than the limit"),
        (lambda: b'{"args": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested deeper"),
        (lambda: b"{x}," * 2000, "not trace events"),
    ],
    ids=["size", "nesting", "junk"],
)
def test_limits_on_an_event(event, named, tmp_path, tl):
    (path := tmp_path / "t.json").write_bytes(b'{"traceEvents": [' + event() + b"]}")
    assert tl("analyze", path).is_refusal(named)


def test_limit_on_inflation(monkeypatch, tmp_path, tl):
    monkeypatch.setattr(inflate, "INFLATION_GRACE_BYTES", 1 << 20)
    (path := tmp_path / "t.json.bz2").write_bytes(bz2.compress(b"[" + b"{}," * 2_000_000))
    assert tl("analyze", path).is_refusal("inflates more than")


def test_every_arg_stays_reachable():
    trace = TraceBuilder()
    with trace.span("python_function", "<built-in method view of Tensor object at 0x7f00>", **{"Python id": 3}):
        trace.kernel("k", novel={"nested": [1, 2]})
    tree = trace.load()
    (frame,), (kernel,) = tree.find(kind=Kind.FRAME), tree.find(kind=Kind.KERNEL)
    assert (frame.name, tree.args(frame)) == ("<built-in method view of Tensor object>", {"Python id": 3})
    assert tree.args(kernel)["novel"] == {"nested": [1, 2]}
