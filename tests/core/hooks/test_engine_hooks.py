"""A stranger's plugin can take part in the stages that built-in ones serve."""

from math import inf

import pytest
import toy_job as toy
from support import gain_us, small_run, times, whatif_of

HOST_WAIT = """
from tracelens_core.toolkit.waits import HostWaits

@hookimpl
def find_waits(analysis):
    call = analysis.tree.table(analysis.tree.ids("myWait", Kind.RUNTIME), "id", "lane", "start_ns", "end_ns")
    yield HostWaits(**call, reason=["call"], awaited=[0], resumed_ns=analysis.work["end_ns"].to_numpy()[:1])
"""
STREAM_WAIT = """
from tracelens_core.toolkit.waits import StreamWaits

@hookimpl
def find_waits():
    yield StreamWaits(earlier=[{earlier}], later=[{later}])
"""


def test_a_plugin_says_that_the_host_waits(trace, extension):
    trace.kernel("a", 1000)
    trace.runtime("myWait", 1500)  # it returns too long after the kernel for any evidence
    trace.kernel("b", 100)
    assert gain_us(whatif_of(trace, {"kernel:a": 2})) == 0
    assert gain_us(whatif_of(trace, {"kernel:a": 2}, extension_files=[extension(HOST_WAIT)])) == 500


def test_a_plugin_says_that_a_stream_waits_and_the_recording_must_agree(trace, extension):
    first = trace.kernel("a", 1000)
    trace.kernel("b", 100, stream=8, at=first["ts"] + 1200)
    right, wrong = (extension(STREAM_WAIT.format(earlier=a, later=b), f"rule{a}") for a, b in [(0, 1), (1, 0)])
    assert gain_us(whatif_of(trace, {"kernel:a": inf}, extension_files=[right])) == 1000
    assert gain_us(whatif_of(trace, {"kernel:a": inf}, extension_files=[wrong])) == 0


def test_a_plugin_orders_the_plan(trace, extension):
    plugin = extension("""
        @hookimpl
        def add_findings():
            for us in (20, 50):
                yield Finding(kind="mine", title=str(us), where="", evidence="", advice="", saving_us=us)

        @hookimpl(wrapper=True)
        def make_plan():
            return (yield)[::-1]
    """)
    trace.kernel("a", 100)
    assert trace.analyze(extension_files=[plugin]).tables["findings"]["title"].tolist() == ["20", "50"]


def test_a_plugin_sets_more_events_aside(extension):
    plugin = extension("""
        @hookimpl(wrapper=True)
        def check_store():
            store = yield
            return store.without((store.intervals.duration == 100_000).nonzero()[0])
    """)
    assert times(small_run().analyze(extension_files=[plugin]), "categories", "category") == {"elementwise": 40}


def test_a_plugin_prints_one_table_its_own_way(tl, tmp_path, extension):
    plugin = extension("""
        @hookimpl
        def print_report(report, view):
            if view.table == "steps":
                print(len(report.tables["steps"]), "steps")
                return True
            return False
    """)
    path = small_run().save(tmp_path / "t.json")
    assert tl("analyze", path, "--extension-file", plugin, "--table", "steps").out == "2 steps\n"
    assert "aten::mm" in tl("analyze", path, "--extension-file", plugin, "--table", "ops").out


def test_a_plugin_identifies_a_device(extension):
    plugin = extension("@hookimpl\ndef identify_gpu():\n    return GpuSpec(name='mine', memory_gb_per_s=1)")
    assert small_run().analyze(extension_files=[plugin]).subject.gpu.name == "mine"


WAITS = "from tracelens_core.toolkit.waits import *\n@hookimpl\ndef find_waits():\n    return "


def test_a_rule_may_find_nothing(extension):
    plugin = extension(WAITS + "[HostWaits(*[[]] * 7), StreamWaits([], [])]")
    assert times(small_run().analyze(extension_files=[plugin]), "categories", "category")["gemm"] == 200


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (WAITS + "StreamWaits([0], [99])", "`later` holds 99"),
        (WAITS + "StreamWaits([-5], [0])", "`earlier` holds -5"),
        (WAITS + "StreamWaits([0, 1], [1])", "one length"),
        (WAITS + "HostWaits([0], [0], [0], [1], ['call'], [99], [1])", "`awaited` holds 99"),
        ("@hookimpl\ndef print_report(): return 'hello'", "bool"),
        ("@hookimpl\ndef check_store(store): return type(store)(**vars(store) | {'set_aside': [1]})", "int"),
    ],
)
def test_a_wrong_answer_is_its_plugins(body, named, extension, tl, tmp_path):
    path = small_run().save(tmp_path / "t.json")
    assert tl("analyze", path, "--extension-file", extension(body)).is_refusal("ext.py", named, status=3)


@pytest.mark.parametrize("answer", ["[0]", "pd.Series(10**6, transfers.index)"])
def test_so_is_a_wrong_partner(answer, extension, tl, tmp_path):
    (folder := tmp_path / "job").mkdir()
    toy.save(toy.run(toy.pipeline()), folder)
    plugin = extension(f"@hookimpl\ndef pair_transfers(transfers): return {answer}")
    assert tl("analyze", folder, "--jobs", 1, "--extension-file", plugin).is_refusal("ext.py", status=3)


def test_a_wrapper_that_drops_the_plan_is_a_failure(extension, tl, tmp_path):
    plugin = extension("@hookimpl(wrapper=True)\ndef make_plan():\n    yield")
    path = small_run().save(tmp_path / "t.json")
    assert tl("analyze", path, "--extension-file", plugin).is_refusal("make_plan", status=3)
