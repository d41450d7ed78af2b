"""What the stacks of synthetic snapshots tell: holders, passes and steps."""

import pytest
from memory_support import BACKWARD, FORWARD, MIB, OPTIMIZER, TORCH, Snapshot, frame, held, native, report_of
from support import one, rows

from tracelens_builtin.memory.screen import for_the_screen
from tracelens_builtin.memory.snapshot.stacks import Frame, site_of

EARLIER, MODEL = "from before the recording", "forward (model.py:10)"


MODULE_CALL = frame(f"{TORCH}/nn/modules/module.py", 1790, "_call_impl")
EINOPS = frame("/venv/lib/python3.12/site-packages/einops/_backends.py", 291, "einsum")
OPS = [native("at::_ops::empty_memory_format::call(long)"), native("at::_ops::mul_Tensor::call(at::Tensor const&)")]
NODE = native("torch::autograd::generated::MulBackward0::apply(std::vector<at::Tensor>&&)")
FSDP = f"{TORCH}/distributed/fsdp"
APPLY = frame(f"{TORCH}/autograd/function.py", 315, "apply")
CHECKPOINT = frame(f"{TORCH}/utils/checkpoint.py", 1657, "recompute_fn")


@pytest.mark.parametrize(
    ("stack", "holder", "pass_name"),
    [
        ([*OPS, MODULE_CALL, *FORWARD, native("at::_ops::outer::call()")], f"aten::mul in {MODEL}", "forward"),
        ([EINOPS, *FORWARD], f"{MODEL} via _backends.py:291", "forward"),
        ([MODULE_CALL, EINOPS], "einsum (_backends.py:291)", "forward"),
        ([MODULE_CALL], "_call_impl (module.py:1790)", "forward"),
        ([frame("<stdin>", 3, "<module>")], "<module> (<stdin>:3)", "forward"),
        ([*OPS, NODE, *BACKWARD], "MulBackward0", "backward"),
        (OPS, "aten::mul", None),
        (BACKWARD, "no Python frame", "backward"),
        ([frame("/src/ops.py", 4, "backward")], "backward (ops.py:4)", "backward"),
        ([frame(f"{TORCH}/autograd/__init__.py", 9, "backward"), *FORWARD], MODEL, "forward"),
        ([frame(f"{TORCH}/autograd/graph.py", 9, "_engine_run_backward"), *FORWARD], MODEL, "backward"),
        ([*FORWARD, CHECKPOINT, *BACKWARD], MODEL, "recompute"),
        ([*FORWARD, CHECKPOINT | {"name": "checkpoint"}], MODEL, "forward"),
        (
            [frame(f"{TORCH}/_functorch/runtime_wrappers.py", 9, "_backward_impl")],
            "_backward_impl (runtime_wrappers.py:9)",
            "backward",
        ),
        ([frame(f"{FSDP}/_fsdp_state.py", 9, "_pre_backward")], "_pre_backward (_fsdp_state.py:9)", "backward"),
        ([frame(f"{FSDP}/_fsdp_state.py", 9, "_register_pre_backward_hook"), *FORWARD], MODEL, "forward"),
        ([*FORWARD, APPLY], MODEL, "backward"),
        ([APPLY, *FORWARD], MODEL, "forward"),
        (OPTIMIZER, "main (train.py:30)", "optimizer"),
        ([*FORWARD, MODULE_CALL, *OPTIMIZER], MODEL, "forward"),
        ([*FORWARD, EINOPS | {"name": "closure"}, *OPTIMIZER], MODEL, "forward"),
        ([OPTIMIZER[0] | {"name": "zero_grad"}, *FORWARD], MODEL, "forward"),
    ],
)
def test_a_stack_gives_the_users_line_and_the_pass(stack, holder, pass_name):
    site = site_of([Frame(own["filename"], own["line"], own["name"]) for own in stack])
    assert (site.holder, site.pass_name) == (holder, pass_name)


@pytest.mark.parametrize(
    ("function", "op"),
    [
        ("sum_dim_IntList", "sum"),
        ("empty_memory_format", "empty"),
        ("to_dtype_layout", "to"),
        ("add__Tensor", "add_"),
        ("gelu_backward_grad_input", "gelu_backward"),
        ("_softmax_backward_data_out", "_softmax_backward_data"),
        ("max_pool2d_with_indices", "max_pool2d_with_indices"),
    ],
)
def test_an_op_is_named_without_its_overload(function, op):
    assert site_of([Frame("??", 0, f"at::_ops::{function}::call(long)")]).op == f"aten::{op}"


FIRST_GRADIENT = [frame(f"{TORCH}/autograd/__init__.py", 9, "_make_grads"), *FORWARD]


@pytest.mark.parametrize(
    ("forward", "holder", "role"),
    [
        (FIRST_GRADIENT, "no Python frame", "gradients"),
        ([*OPS, *FIRST_GRADIENT], "no stack recorded", "unknown"),
        (FORWARD, "no stack recorded", "unknown"),
        ([], "no stack recorded", "unknown"),
    ],
)
def test_an_empty_stack_is_the_backward_pass_only_in_training_with_python_stacks(forward, holder, role):
    snapshot = Snapshot()
    snapshot.free(snapshot.allocate(1, forward), forward)
    snapshot.allocate(100, [])
    row = one(report_of(snapshot), "memory_peak")
    assert (row["holder"], row["role"]) == (holder, role)


@pytest.mark.parametrize(("last", "steps"), [(FORWARD, 0), (OPTIMIZER, 1)])
def test_frees_and_segments_without_stacks_end_no_step(last, steps):
    snapshot = Snapshot()
    snapshot.free(snapshot.allocate(1))
    for _ in range(12):
        snapshot.record("segment_alloc", 1 << 40, 512)
        snapshot.free(snapshot.allocate(100), [])
        snapshot.record("segment_free", 1 << 40, 512)
    snapshot.allocate(1, last)
    assert one(report_of(snapshot), "memory")["steps"] == steps


def test_pinned_host_memory_is_a_device_after_the_gpus():
    gpu, host = Snapshot(), Snapshot({0: 8 * MIB})
    gpu.allocate(1000)
    host.free(host.allocate(5_000_000))
    pinned = {"host_segments": [host.dump()["segments"][0] | {"device": -1}], "host_traces": host.history}
    report = for_the_screen(report_of(gpu.dump() | pinned), prints_a_table=False)
    peaks = [(row["device"], row["peak_bytes"]) for row in rows(report, "memory")]
    assert peaks == [("cuda:0", 1000), ("pinned host memory", 5_000_000)]
    assert report.subject.summary[-1].startswith("Pinned host memory peaks at 5 MB")


def test_frees_without_stacks_belong_to_the_pass_under_way():
    snapshot = Snapshot()
    snapshot.allocate(1, BACKWARD)
    snapshot.free(snapshot.allocate(100, BACKWARD), [])
    snapshot.allocate(1)
    assert held(report_of(snapshot), key="role") == {"gradients": 1, "temporaries": 100}


@pytest.mark.parametrize(
    ("optimizer", "ends"),
    [("allocates", [121, 122, 123]), ("annotated", [121, 122, 123]), ("fused", [101, 121, 122, 122, 123, 123])],
)
def test_steps_are_inferred(optimizer, ends):
    """Each step has two micro-batches and keeps one byte. Where nothing shows the optimizer, they count as steps."""
    snapshot = Snapshot()
    for step in range(3):
        snapshot.allocate(1)
        gradient = snapshot.allocate(100, BACKWARD)
        if optimizer == "annotated":
            snapshot.end_step("Muon")
        snapshot.free(snapshot.allocate(5), BACKWARD)
        if step == 0:
            snapshot.allocate(20, OPTIMIZER)
        if optimizer == "allocates":
            snapshot.free(snapshot.allocate(7, OPTIMIZER), OPTIMIZER)
        if optimizer == "annotated":
            snapshot.end_step("AdamW")
        snapshot.free(gradient)
    steps = rows(report_of(snapshot), "memory_steps")
    assert [(row["step"], row["end_bytes"]) for row in steps] == list(enumerate(ends, 1))
