"""Files that only claim to be a snapshot."""

import gzip
import os
import pickle
import struct
import sys

import pytest
from memory_support import MIB, frame, held, report_of, riddled
from support import one

from tracelens_builtin.memory.snapshot import loading
from tracelens_core import TraceError

EARLIER, MODEL = "from before the recording", "forward (model.py:10)"


def cyclic():
    segments = []
    segments.append({"device": 0, "address": 0, "total_size": 512, "blocks": segments})
    return {"segments": segments}


def with_entry(**changes):
    dump = riddled(MIB).dump()
    dump["device_traces"][0][0] |= changes
    return dump


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (42, "not a memory snapshot"),
        ({"weights": []}, "not a memory snapshot"),
        ({"segments": []}, "the snapshot is empty"),
        ({"segments": "text"}, "`segments` is of type str, where list is expected"),
        ({"segments": [], "device_traces": [7]}, "a device's history is of type int"),
        (cyclic(), "`size` is missing"),
        (with_entry(size=-1), "`size` is missing, negative"),
        (with_entry(size=True), "`size` is missing, negative"),
        (with_entry(size=2**63), "no 64-bit integer"),
        (with_entry(size=2**48), "larger than any device"),
        (with_entry(addr=2**64), "`addr` is missing or no 64-bit integer"),
        (with_entry(action=[]), "`action` is of type list"),
        (with_entry(frames=[[]]), "a frame is of type list"),
        (with_entry(frames=[{"line": 1}]), "`filename` is missing"),
        ([{"device": device, "address": 0, "total_size": 0} for device in range(65)], "limit of 64 devices"),
    ],
)
def test_wrong_content_is_named(content, reason):
    with pytest.raises(TraceError, match=reason):
        report_of(content)


def test_an_impossible_time_leaves_the_order_alone():
    report = report_of(with_entry(time_us=2**60))
    assert (one(report, "memory")["at_us"], one(report, "memory")["peak_bytes"]) == (None, 11 * MIB - 100)


def test_a_frames_text_is_made_fit_to_print():
    dump = with_entry(frames=[frame("C:\\src\\\ud800.py", 3, "x" * 1000)])
    assert "x" * 300 + " (?.py:3)" in held(report_of(dump))


def test_a_pickle_runs_no_code(tl, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (path := tmp_path / "s.pickle").write_bytes(pickle.dumps({"segments": [MakesAFolder()]}))
    assert tl("memory", path).is_refusal("s.pickle: the pickle asks for", "mkdir", "nothing was run")
    assert not (tmp_path / "made").exists()


def test_the_limit_is_stated_before_anything_is_loaded(tl, tmp_path):
    (path := tmp_path / "sparse.pickle").write_bytes(b"\x80\x04")
    os.truncate(path, (4 << 30) + 1)
    assert tl("memory", path).is_refusal("limit of 4 GiB for a snapshot", "max_entries")


def test_a_cut_pickle_is_named(tmp_path):
    (path := tmp_path / "s.pickle").write_bytes(pickle.dumps(riddled(MIB).dump())[:200])
    with pytest.raises(TraceError, match="cut off or damaged"):
        loading.read_contents(path)


WASTEFUL = {
    "a memo of 1 GB": b"N" + pickle.LONG_BINPUT + struct.pack("<I", 1 << 26),
    "a key that takes 2**60 steps to hash": b"})" + (pickle.DUP + pickle.TUPLE2) * 60 + b"Ns",
    "a key that overflows the stack": b"})" + pickle.TUPLE1 * 1_000_000 + b"Ns",
}


@pytest.mark.skipif(sys.platform != "linux", reason="the budgets are Linux's")
@pytest.mark.parametrize("name", WASTEFUL)
def test_a_small_pickle_cannot_waste_the_machine(tl, tmp_path, monkeypatch, name):
    monkeypatch.setattr(loading, "_BASE_SECONDS", 0.2)
    (path := tmp_path / "s.pickle").write_bytes(b"\x80\x04" + WASTEFUL[name] + pickle.STOP)
    assert tl("memory", path).is_refusal("more memory or time")


def test_the_limit_holds_for_the_inflated_size(tl, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "LARGEST_SNAPSHOT", 5000)
    (path := tmp_path / "s.pickle").write_bytes(gzip.compress(pickle.dumps({"segments": [], "padding": " " * 5000})))
    assert tl("memory", path).is_refusal("larger than the limit")
