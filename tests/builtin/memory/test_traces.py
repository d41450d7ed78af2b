"""Memory from the events of synthetic traces."""

import pytest
from memory_support import CPU, MB, ROCM, Allocator, held, memory_of
from support import notice, one, rows, small_run

from tracelens_core.testing import H100, TraceBuilder
from tracelens_core.toolkit.memory import format_bytes, memory_events

EARLIER = "from before the recording"


def training(steps=1):
    """100 MB were there before. Each pass has a temporary, and the optimizer makes its state in the first step."""
    gpu = Allocator(held=100 * MB, reserved=500 * MB)
    trace = gpu.trace
    for step in range(steps):
        with trace.step(step), trace.frame("train.py(5): main"):
            with trace.module("Net_0"), trace.frame("model.py(12): forward"), trace.module("Linear_0"):
                with trace.op("aten::linear"):
                    scratch, saved = gpu.op("aten::clone", 1 * MB), gpu.op("aten::mm", 40 * MB, sequence=step)
                gpu.free(scratch)
            trace.thread = 2
            with trace.backward("MmBackward0", sequence=step):
                scratch, gradient = gpu.op("aten::mul", 2 * MB), gpu.op("aten::mm", 10 * MB)
            gpu.free(gpu.allocate(0))
            with trace.backward("AddBackward0", sequence=99):
                gpu.free(scratch, saved)
            trace.thread = 1
            with trace.annotation("Optimizer.step#AdamW.step"):
                if step == 0:
                    gpu.op("aten::zeros_like", 20 * MB)
                gpu.free(gpu.op("aten::sqrt", 3 * MB))
            gpu.free(gradient)
    return trace


@pytest.fixture(scope="module")
def two_steps():
    return memory_of(training(steps=2))


def test_the_peak_and_its_moment(two_steps):
    row = one(two_steps, "memory")
    assert (row["device"], row["basis"], row["step"], row["pass"]) == ("cuda:0", "allocated", 1, "backward")
    assert (row["start_bytes"], row["peak_bytes"], row["end_bytes"]) == (100 * MB, 172 * MB, 120 * MB)
    assert (row["reserved_bytes"], row["capacity_bytes"]) == (500 * MB, H100["totalGlobalMem"])
    assert row["pct_of_card"] == pytest.approx(100 * 172 * MB / H100["totalGlobalMem"])
    assert one(two_steps, "memory_curve", at_us=row["at_us"])["allocated_bytes"] == 172 * MB


def test_steps_and_passes_are_marked_on_the_curves_clock(two_steps):
    marks = rows(two_steps, "memory_marks")
    passes = [(step, name) for step in (0, 1) for name in ("forward", "backward", "optimizer")]
    assert [(row["step"], row["pass"]) for row in marks][:7] == [(0, None), (1, None), *passes[:5]]
    backward = one(two_steps, "memory_marks", step=1, **{"pass": "backward"})
    assert backward["start_us"] <= one(two_steps, "memory")["at_us"] <= backward["end_us"] <= marks[1]["end_us"]
    assert rows(two_steps, "memory_curve")[0]["at_us"] == marks[0]["start_us"] == 0


@pytest.mark.parametrize(("size", "is_named"), [(8, False), (200 * MB, True)])
def test_a_few_bytes_on_the_cpu_do_not_head_a_gpu_run(size, is_named):
    cpu = Allocator(device=CPU)
    cpu.op("aten::mm", size)
    assert bool(memory_of(cpu.trace).layouts["memory"].summary) == is_named


def test_holders_are_named_by_outermost_op_and_backward_work_by_its_forward_ops_place(two_steps):
    assert [(row["holder"], row["role"], row["bytes"], row["blocks"]) for row in rows(two_steps, "memory_peak")] == [
        (EARLIER, "earlier", 100 * MB, None),
        ("aten::linear in Linear (model.py:12)", "activations", 40 * MB, 1),
        ("aten::zeros_like in main (train.py:5)", "optimizer state", 20 * MB, 1),
        ("MmBackward0 in Linear (model.py:12)", "gradients, temporaries", 12 * MB, 2),
    ]
    assert one(two_steps, "memory_peak", role="activations")["pct_of_peak"] == pytest.approx(100 * 40 / 172)


def test_the_peak_by_module_op_and_line(two_steps):
    earlier = {EARLIER: 100 * MB}
    assert held(two_steps, "memory_by_module", "module") == earlier | {"Net_0/Linear_0": 52 * MB, "no module": 20 * MB}
    ops = {"aten::linear": 40 * MB, "aten::zeros_like": 20 * MB, "MmBackward0": 12 * MB}
    assert held(two_steps, "memory_by_op", "op") == earlier | ops
    lines = {"forward (model.py:12)": 52 * MB, "main (train.py:5)": 20 * MB}
    assert held(two_steps, "memory_by_line", "line") == earlier | lines


def test_each_pass_and_each_step_has_its_own_peak(two_steps):
    passes = {row["pass"]: row["peak_bytes"] // MB for row in rows(two_steps, "memory_passes")}
    assert passes == {"forward": 161, "backward": 172, "optimizer": 133}
    steps = [(r["step"], r["peak_bytes"], r["end_bytes"], r["delta_bytes"]) for r in rows(two_steps, "memory_steps")]
    assert steps == [(0, 152 * MB, 120 * MB, 20 * MB), (1, 172 * MB, 120 * MB, 0)]


def test_one_step_alone_keeps_the_holders_from_steps_before_it():
    first, second = (memory_of(training(steps=3), step=step) for step in (0, 1))
    assert [one(first, "memory")[column] // MB for column in ("start_bytes", "peak_bytes")] == [100, 152]
    assert [one(second, "memory")[column] // MB for column in ("start_bytes", "peak_bytes")] == [120, 172]
    assert held(second, key="role")["optimizer state"] == 20 * MB
    assert one(first, "memory_passes", **{"pass": "forward"})["peak_bytes"] == 141 * MB


def test_a_step_begins_with_its_own_first_event():
    gpu = Allocator()
    with gpu.trace.step(0), gpu.trace.annotation("Optimizer.step#SGD.step"):
        gpu.op("aten::zeros", 10)
    with gpu.trace.step(1):
        gpu.refuse(99)
        gpu.op("aten::mm", 5)
    report = memory_of(gpu.trace, step=1)
    assert [(row["pass"], row["peak_bytes"]) for row in rows(report, "memory_passes")] == [("forward", 15)]
    assert one(report, "memory_oom")["request_bytes"] == 99


def test_on_the_host_an_allocation_has_the_pass_of_the_op_that_it_is_in():
    cpu = Allocator(device=CPU)
    with cpu.trace.backward("CheckpointFunctionBackward", sequence=1):
        with cpu.trace.op("aten::relu"):
            cpu.allocate(2)
        with cpu.trace.backward("ReluBackward0", sequence=2):
            cpu.allocate(4)
        with cpu.trace.op("aten::relu"):
            cpu.allocate(8)
    assert held(memory_of(cpu.trace), key="role") == {"recomputed": 10, "gradients": 4}


def test_analyze_gains_one_line_and_only_with_memory_events(tl, tmp_path):
    trace = training()
    with_memory = tl("analyze", trace.save(tmp_path / "t.json")).out.splitlines()
    trace.events = [event for event in trace.events if event["name"] != "[memory]"]
    with_memory.remove("Memory peaks at 152 MB on cuda:0 (0.2% of the card) · see tl memory")
    assert with_memory == tl("analyze", trace.save(tmp_path / "t.json")).out.splitlines()
    assert not memory_of(small_run()).tables


def test_devices_have_timelines_of_their_own_and_the_cpu_comes_last():
    trace = TraceBuilder()
    trace.metadata["deviceProperties"].append(H100 | {"id": 1, "totalGlobalMem": 1000 * MB})
    for device, size in ((CPU, 900), (ROCM, 10), ((6, 1), 20), ((6, 2), 5)):
        with trace.op("aten::empty"):
            Allocator(trace, device).allocate(size * MB, address=4096)
    report = memory_of(trace)
    assert [
        (r["device"], r["peak_bytes"], r["capacity_bytes"], r["reserved_bytes"]) for r in rows(report, "memory")
    ] == [
        ("hip:1", 20 * MB, 1000 * MB, 20 * MB),
        ("hip:0", 10 * MB, H100["totalGlobalMem"], 10 * MB),
        ("hip:2", 5 * MB, None, 5 * MB),
        ("cpu", 900 * MB, None, None),
    ]
    assert one(report, "memory", device="cpu")["basis"] == "allocated while recording"


def test_addresses_recur_and_the_file_may_be_out_of_order():
    gpu = Allocator()
    for name, size in (("aten::first", 10), ("aten::second", 30), ("aten::third", 20)):
        with gpu.trace.op(name):
            block = gpu.allocate(size, address=4096)
        gpu.free(block)
    gpu.trace.events.reverse()
    assert held(memory_of(gpu.trace)) == {"aten::second": 30}


def test_a_free_of_earlier_memory_shrinks_its_row():
    gpu = Allocator(held=100)
    gpu.free((4096, 30))
    gpu.op("aten::mm", 50)
    gpu.held += 7  # on a thread that the profiler did not follow
    gpu.op("aten::mm", 1)
    assert held(memory_of(gpu.trace)) == {EARLIER: 70, "aten::mm": 51, "not in the recorded events": 7}


def test_the_peak_can_be_the_start():
    gpu = Allocator(held=100)
    gpu.free((4096, 30))
    gpu.op("aten::mm", 10)
    report = memory_of(gpu.trace)
    assert (one(report, "memory")["pass"], held(report)) == (None, {EARLIER: 100})


def test_a_block_whose_free_was_missed_ends_when_its_address_is_used_again():
    gpu = Allocator(held=100)
    with gpu.trace.op("aten::first"):
        gpu.allocate(10, address=4096)
    gpu.held -= 10 + 5
    with gpu.trace.op("aten::second"):
        gpu.allocate(30, address=4096)
    assert held(memory_of(gpu.trace)) == {EARLIER: 95, "aten::second": 30}


def test_events_of_2021_give_only_the_rise():
    gpu = Allocator(held=1000)
    gpu.free((4096, 30))
    gpu.op("aten::mm", 80)
    for event in gpu.trace.events:
        for key in ("Addr", "Total Allocated", "Total Reserved"):
            event["args"].pop(key, None)
    report = memory_of(gpu.trace)
    row = one(report, "memory")
    assert (row["basis"], row["peak_bytes"]) == ("rise", 50)
    assert [row[column] for column in ("start_bytes", "end_bytes", "pct_of_card", "reserved_bytes")] == [None] * 4
    assert held(report) == {"not known: the events have no addresses": 50}
    assert report.layouts["memory"].summary.startswith("Memory rises by 50 B on cuda:0 ·")


def test_the_python_export_writes_memory_events_as_intervals():
    gpu = Allocator()
    gpu.op("aten::mm", 80)
    gpu.trace.events[1] |= {"ph": "X", "cat": "cpu_instant_event", "dur": 500}
    assert held(memory_of(gpu.trace)) == {"aten::mm": 80}


def test_an_op_in_a_module_is_named_rather_than_the_wrapper_around_it():
    gpu = Allocator()
    with gpu.trace.annotation("embed"):
        gpu.allocate(1)
    with gpu.trace.op("CheckpointFunction"):
        gpu.op("aten::clone", 2)
        with gpu.trace.module("ReLU_0"), gpu.trace.frame("model.py(3): helper"):
            gpu.op("aten::relu", 4)
    assert held(memory_of(gpu.trace)) == {
        'no op in "embed"': 1,
        "CheckpointFunction": 2,
        "aten::relu in ReLU, helper (model.py:3)": 4,
    }


def test_backward_work_keeps_its_own_place_where_that_is_nearer():
    gpu = Allocator()
    with gpu.trace.frame("model.py(1): forward"):
        gpu.op("Custom", 0, sequence=1)
    with gpu.trace.frame("train.py(2): main"):
        with gpu.trace.backward("CustomBackward", sequence=1), gpu.trace.frame("model.py(9): backward"):
            gpu.allocate(1)
        with gpu.trace.backward("UnlinkedBackward", sequence=2):
            gpu.allocate(2)
    assert held(memory_of(gpu.trace), key="line") == {"backward (model.py:9)": 1, "main (train.py:2)": 2}


def test_reserved_memory_is_unknown_if_an_event_lacks_it():
    gpu = Allocator()
    gpu.free(gpu.op("aten::mm", 5))
    del gpu.trace.events[-1]["args"]["Total Reserved"]
    assert one(memory_of(gpu.trace), "memory")["reserved_bytes"] is None


def test_a_closure_is_not_the_optimizers_work_and_a_checkpoint_recomputes():
    gpu = Allocator()
    with gpu.trace.annotation("Optimizer.step#LBFGS.step"):
        saved = gpu.op("aten::mm", 1)
        with gpu.trace.backward("CheckpointFunctionBackward", sequence=1):
            gpu.op("aten::relu", 2)
            with gpu.trace.backward("ReluBackward0", sequence=2):
                gpu.op("aten::mul", 4)
        gpu.op("aten::zeros", 8)
        gpu.free(gpu.op("aten::sqrt", 16), saved)
    roles = {"activations": 1, "recomputed": 2, "gradients": 4, "optimizer state": 8, "temporaries": 16}
    assert held(memory_of(gpu.trace), key="role") == roles


@pytest.mark.parametrize(("has_backward", "role"), [(True, "temporaries"), (False, "activations")])
def test_only_a_backward_pass_tells_temporaries_from_activations(has_backward, role):
    gpu = Allocator()
    gpu.op("aten::to", 1)
    gpu.free(gpu.op("aten::mm", 10))
    if has_backward:
        with gpu.trace.backward("MmBackward0", sequence=1):
            gpu.allocate(1)
    assert held(memory_of(gpu.trace), key="role") == {"kept to the end": 1, role: 10}


@pytest.mark.parametrize("damage", [{"Bytes": "x"}, {"Device Type": None}, {"Bytes": 2**70}, {"Total Allocated": -1}])
def test_a_damaged_event_is_left_out_under_a_warning(damage):
    gpu = Allocator()
    gpu.op("aten::mm", 80)
    gpu.allocate(5)
    gpu.trace.events[-1]["args"] |= damage
    report = memory_of(gpu.trace)
    assert held(report) == {"aten::mm": 80}
    assert notice(report, "unreadable_memory").startswith("Left out 1 memory event ")


def test_addresses_may_use_all_64_bits():
    gpu = Allocator()
    with gpu.trace.op("aten::mm"):
        gpu.free(gpu.allocate(10, address=2**64 - 4096))
    (events,) = memory_events(gpu.trace.load()).values()
    assert (events["address"].tolist(), events["bytes"].tolist()) == ([-4096, -4096], [10, -10])


def test_too_many_devices_are_refused(trace):
    for index in range(65):
        Allocator(trace, (1, index)).op("aten::mm", 1)
    report = memory_of(trace)
    assert not report.tables and "limit of 64 devices" in notice(report, "unreadable_memory")


def test_bytes_are_rounded_before_their_unit_is_chosen():
    assert list(map(format_bytes, (999, 999_400, 999_600, 4_490_752_000))) == ["999 B", "999 kB", "1 MB", "4.49 GB"]
