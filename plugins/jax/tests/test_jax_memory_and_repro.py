"""`tl memory` and `tl repro` on JAX's profiles."""

import ast
import subprocess
import sys

import pytest

import tracelens_core
from tracelens_core.cli.main import main

MB = 10**6


def allocate(profile, size, address, total, device=0, allocator="GPU_{}_bfc"):
    stats = {"allocator_name": allocator.format(device), "allocation_bytes": abs(size), "addr": address}
    stats |= {"bytes_allocated": total, "bytes_available": 1000 * MB - total}
    with profile.inside("MemoryAllocation" if size > 0 else "MemoryDeallocation", **stats):
        pass


def test_the_peak_its_holders_and_the_pools_limit(profile):
    with profile.inside("PjitFunction(step)"):
        allocate(profile, 30 * MB, 2**47, total=130 * MB)
        allocate(profile, 900 * MB, 7, total=900 * MB, allocator="xla_gpu_host_bfc")
        allocate(profile, 120 * MB, 2**47 + 64, total=250 * MB)
        profile.kernel("loop_add_fusion", 10, "fusion.1")
        allocate(profile, -120 * MB, 2**47 + 64, total=130 * MB)
    report = tracelens_core.memory(profile.write())
    (row,) = report.tables["memory"].to_dict("records")
    assert (row["device"], row["start_bytes"], row["peak_bytes"], row["end_bytes"]) == (
        "xla:0",
        100 * MB,
        250 * MB,
        130 * MB,
    )
    assert (row["pct_of_card"], row["pass"]) == (25, None)
    holders = report.tables["memory_peak"].set_index("holder")["bytes"].to_dict()
    assert holders == {'blocks in "PjitFunction(step)"': 150 * MB, "from before the recording": 100 * MB}
    words = " ".join([*report.subject.summary, *(notice.message for notice in report.notices)])
    assert ("of the pool's 1 GB" in words, "torch" in words.lower(), "with_stack" in words) == (True, False, False)


def test_each_rank_has_its_own_devices_memory(profile):
    profile.module.devices = [0, 1]
    for device in (0, 1):
        allocate(profile, (1 + device) * MB, 64, total=(1 + device) * MB, device=device)
        profile.kernel("loop_add_fusion", 10, "fusion.1", device=device)
    rows = tracelens_core.memory(profile.write()).tables["memory"]
    assert rows[["rank", "device", "peak_bytes"]].to_numpy().tolist() == [[1, "xla:1", 2 * MB], [0, "xla:0", MB]]


def test_the_last_step_ends_after_its_frees(profile):
    for _ in range(4):
        with profile.inside("PjitFunction(step)"):
            allocate(profile, 5 * MB, 64, total=5 * MB)
            profile.kernel("loop_add_fusion", 100, "fusion.1")
        profile.wait_silently()
        allocate(profile, -5 * MB, 64, total=0)
    assert tracelens_core.memory(profile.write()).tables["memory_steps"]["end_bytes"].tolist() == [0] * 4


@pytest.mark.corpus
def test_a_real_peak_is_the_one_that_xla_counted(corpus):
    """The profile's highest `peak_bytes_in_use`, which the reader does not use."""
    report = tracelens_core.memory(corpus / "xla/jax_te_attention_gfx950.xplane.pb")
    assert report.tables["memory"]["peak_bytes"].tolist() == [663_228_416]


def repro(capsys, *arguments):
    return main(["repro", *map(str, arguments)]), *capsys.readouterr()


def test_a_product_is_rebuilt_from_its_instruction(profile, module, capsys):
    module.add("dot.1", "dot", "f32 2 8 32", "bf16 2 8 16", "bf16 2 32 16", fields={30: {1: 2, 2: 2, 3: 0, 4: 0}})
    for us in (10, 30, 20):
        with profile.inside("PjitFunction(step)"):
            profile.kernel("gemm_fusion", us, "dot.1")
    status, script, _ = repro(capsys, profile.write(), "--op", "xla::dot")
    (case,) = next(node.value.elts for node in ast.parse(script).body if isinstance(node, ast.Assign))
    assert (status, {field.arg: ast.unparse(field.value) for field in case.keywords}) == (
        0,
        {
            "left": "((2, 8, 16), jnp.bfloat16)",
            "right": "((2, 32, 16), jnp.bfloat16)",
            "dimension_numbers": "(((2,), (2,)), ((0,), (0,)))",
            "result": "jnp.float32",
            "precision": "None",
            "recorded_calls": "3",
            "recorded_us": "20.0",
        },
    )


def test_another_op_gets_one_line(profile, module, capsys):
    module.add("tanh.1", "tanh", "f32 8", "f32 8")
    profile.kernel("wrapped_tanh", 10, "tanh.1")
    status, script, message = repro(capsys, profile.write(), "--op", "xla::tanh")
    assert (status, script, message.count("\n"), "only matrix products" in message) == (2, "", 1, True)


@pytest.mark.jax
def test_the_script_runs_and_gives_the_programs_shapes(recordings, capsys):
    _, script, _ = repro(capsys, recordings / "programs.xplane.pb.gz", "--op", "*", "--top", 30)
    printed = subprocess.run([sys.executable, "-"], input=script, capture_output=True, text=True, check=True).stdout
    assert "float32[48, 64] times float32[64, 80] gives [48, 80]" in printed
    assert printed.count("now") == 3
