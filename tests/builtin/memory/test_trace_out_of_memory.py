"""Running out of memory, in synthetic traces."""

import pytest
from memory_support import MB, Allocator, held, memory_of, words
from support import notice, one


def out_of_memory(reserved=0):
    gpu = Allocator(held=100 * MB, reserved=reserved)
    gpu.free(gpu.op("aten::cat", 900 * MB))
    gpu.reserved = reserved
    with gpu.trace.step(3):
        kept = gpu.op("aten::mm", 300 * MB)
        with gpu.trace.op("aten::softmax"):
            gpu.refuse(200 * MB)
        gpu.free(kept)
    return gpu


@pytest.mark.parametrize("command", ["analyze", "memory"])
def test_running_out_of_memory_leads_the_screen(tl, tmp_path, command):
    run = tl(command, out_of_memory().trace.save(tmp_path / "t.json"))
    head = run.out.split("\n\n")[0]
    assert head[head.index("!") :].startswith("! Out of memory")
    assert (
        "Out of memory on cuda:0, in the forward pass of step 3: aten::softmax asked for 200 MB. "
        "PyTorch had reserved 400 MB, and allocated 400 MB of it. "
        "Most of all: aten::mm, 300 MB; from before the recording, 100 MB."
    ) in words(run)
    assert "fragment" not in run.out and "went on" not in run.out


def test_a_refused_request_is_not_allocated_and_the_exceptions_frees_are_no_lifetimes():
    report = memory_of(out_of_memory(reserved=600 * MB).trace)
    row = one(report, "memory_oom")
    assert (row["request_bytes"], row["allocated_bytes"], row["is_fragmented"]) == (200 * MB, 400 * MB, None)
    assert held(report, "memory_oom_holders", "role") == {"activations": 300 * MB, "earlier": 100 * MB}
    assert one(report, "memory")["peak_bytes"] == 1000 * MB
    assert notice(report, "out_of_memory").endswith("a snapshot would show whether it is fragmented.")


def test_a_program_may_go_on_after_an_error():
    gpu = out_of_memory()
    with gpu.trace.step(4):
        gpu.op("aten::mm", 1)
    with gpu.trace.step(5):
        gpu.refuse(7 * MB)
        gpu.op("aten::mm", 1)
    message = notice(memory_of(gpu.trace), "out_of_memory")
    assert "asked for 7 MB." in message and "It is the last of 2 requests that failed. The program went on." in message
    assert "memory_oom" not in memory_of(gpu.trace, step=4).tables


def test_an_error_just_before_a_step_is_not_that_steps():
    gpu = Allocator()
    gpu.refuse(99)
    with gpu.trace.step(1):
        gpu.op("aten::mm", 5)
    assert "memory_oom" not in memory_of(gpu.trace, step=1).tables
