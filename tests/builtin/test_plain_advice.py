"""A program that is not PyTorch gets none of PyTorch's advice."""

from dataclasses import replace

import pytest
import toy_job as toy

import tracelens_core
from tracelens_builtin.plain_advice import word_advice
from tracelens_core import Finding

FINDING = Finding(kind="launch_bound", title="", where="", evidence="", advice="Use torch.compile(model).")


def analysis_of(trace, kernel, metadata):
    trace.kernel(kernel)
    analysis = trace.analysis()
    analysis.tree.recording = analysis.tree.recording.model_copy(update={"metadata": metadata})
    return analysis


@pytest.mark.parametrize(
    ("kernel", "metadata"),
    [
        ("mul_mat_q", {}),
        ("void at::native::vectorized_elementwise_kernel<4>()", {"profiler": "Nsight Systems"}),
        ("triton_poi_fused_add_0", {"profiler": "rocprofv3"}),
    ],
)
def test_pytorch_is_told_by_its_profiler_or_its_kernels(trace, kernel, metadata):
    assert word_advice(FINDING, analysis_of(trace, kernel, metadata)) is None


def test_another_program_keeps_only_what_it_can_follow(trace):
    analysis = analysis_of(trace, "mul_mat_q", {"profiler": "rocprofv3"})
    assert "HIP graph" in word_advice(FINDING, analysis)
    assert word_advice(replace(FINDING, advice="Pad K to 64."), analysis) == "Pad K to 64."
    new = replace(FINDING, kind="new", advice="Sort the batches. Raise num_workers. Then measure again.")
    assert word_advice(new, analysis) == "Sort the batches. Then measure again."
    assert "torch" not in word_advice(replace(FINDING, kind="new"), analysis)


def test_advice_on_a_job_loses_pytorchs_settings(extension, tmp_path):
    other_profiler = extension("""
        @hookimpl(wrapper=True)
        def read_trace():
            return (yield).with_recording(metadata={"profiler": "mine"})
    """)
    (folder := tmp_path / "job").mkdir()
    traces = toy.run(toy.pipeline())
    for event in (event for trace in traces.values() for event in trace.events):
        event["name"] = event["name"].replace("aten::", "my::")
    toy.save(traces, folder)
    plain, of_pytorch = (
        tracelens_core.analyze(folder, jobs=1, plugins=[], extension_files=files).tables["findings"]["advice"][0]
        for files in ([other_profiler], [])
    )
    assert "n_microbatches" in of_pytorch
    assert plain == "Split the same batch into twice the microbatches, or give each rank two chunks."


def test_a_key_of_the_users_own_does_not_make_it_another_profilers_trace(trace):
    trace.kernel("k")
    trace.metadata["profiler"] = "nightly"
    assert "profiler" not in trace.load().recording.metadata
