import json

import pytest
from model_costs import attributed
from support import mm, notice, one

from tracelens_builtin.models import add_gpus
from tracelens_core.testing import TraceBuilder


def device(name, capability, sms, gib, warp=32):
    major, minor = map(int, capability.split("."))
    return {
        "name": name,
        "computeMajor": major,
        "computeMinor": minor,
        "numSms": sms,
        "totalGlobalMem": int(gib * 2**30),
        "warpSize": warp,
    }


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        (device("NVIDIA A100-PG509-200", "8.0", 108, 39.4), "A100 SXM 40GB"),
        (device("NVIDIA A100 80GB PCIe", "8.0", 108, 79.2), "A100 PCIe 80GB"),
        (device("NVIDIA A10", "8.6", 72, 22), "A10"),
        (device("NVIDIA H200 NVL", "9.0", 132, 139.8), "H200 NVL"),
        (device("NVIDIA GB200", "10.0", 152, 184), "GB200"),
        (device("AMD Instinct MI300X VF", "9.4", 304, 191.5, 64), "MI300X"),
        (device("", "9.4", 304, 192, 64), "MI300X"),
        (device("", "9.4", 304, 256, 64), "MI325X"),
        (device("AMD Radeon Graphics", "9.0", 104, 64, 64), "MI210 or MI250 GCD"),
        (device("AMD Instinct MI250X/MI250", "9.0", 110, 64, 64), "MI250X GCD"),
        (device("", "9.5", 256, 288, 64), None),  # MI350X or MI355X
        (device("NVIDIA H100 80GB HBM3 MIG 3g.40gb", "9.0", 60, 40), None),
        (device("AMD Instinct MI300X", "9.4", 38, 24, 64), None),  # a partition
        (device("NVIDIA GeForce RTX 3090 Ti", "8.6", 84, 24), None),
        (device("NVIDIA GeForce RTX 5090 D", "12.0", 170, 31.4), None),
        (None, None),
    ],
)
def test_identifies_the_device_or_admits_that_it_cannot(recorded, expected):
    mm(trace := TraceBuilder(recorded))
    report = trace.analyze()
    assert (report.subject.gpu and report.subject.gpu.name) == expected
    assert one(report, "ops")["tflops_per_s"] == pytest.approx(2 * 64 * 16 * 32 / 10e6)
    assert (
        (one(report, "ops")["pct_roofline"] is None)
        == (notice(report, "unknown_gpu") is not None)
        == (expected is None)
    )


def identified(recorded):
    mm(trace := TraceBuilder(recorded))
    gpu = attributed(trace).gpu
    return gpu and gpu.name


def without_sms(recorded):
    """As `use_python_export=True` writes it."""
    return {key: value for key, value in recorded.items() if key != "numSms"}


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        (device("Tesla V100-DGXS-32GB", "7.0", 80, 31.7), "V100 DGXS"),
        (device("NVIDIA A100-PG509-200", "8.0", 108, 39.4), "A100 SXM 40GB"),
        (device("NVIDIA A800-SXM4-80GB", "8.0", 108, 79.2), "A800 SXM 80GB"),
        (device("NVIDIA A800 80GB PCIe", "8.0", 108, 79.2), "A800 PCIe 80GB"),
        (device("NVIDIA L40", "8.9", 142, 44.4), "L40"),
        (device("NVIDIA RTX A6000", "8.6", 84, 47.5), "RTX A6000"),
        (device("NVIDIA RTX PRO 6000 Blackwell Server Edition", "12.0", 188, 95), "RTX PRO 6000 Server"),
        (device("NVIDIA RTX PRO 6000 Blackwell Workstation Edition", "12.0", 188, 95), "RTX PRO 6000 Workstation"),
        (device("NVIDIA GeForce RTX 2080 Ti", "7.5", 68, 10.8), "RTX 2080 Ti"),
        (device("NVIDIA GeForce RTX 3060", "8.6", 28, 11.6), "RTX 3060"),
        (device("NVIDIA H100 80GB HBM3", "9.0", 132, 79.2), "H100 SXM"),
        (device("NVIDIA H200 PCIe", "9.0", 132, 139.8), "H200 NVL"),
        (device("NVIDIA GH200 480GB", "9.0", 132, 95), "GH200 96GB"),
        (device("NVIDIA GH200 144G HBM3e", "9.0", 132, 142.5), "GH200 144GB"),
        (device("NVIDIA B300 SXM6 AC", "10.3", 148, 267.7), "B300"),
        (device("NVIDIA GB300", "10.3", 152, 276.6), "GB300"),
        (device("AMD Instinct MI300A", "9.4", 228, 128, 64), "MI300A"),
        (device("NVIDIA H20", "9.0", 78, 95), "H20"),
        (device("NVIDIA H20-3e", "9.0", 78, 140), "H20-3e"),
        (device("NVIDIA H800 PCIe", "9.0", 114, 79.2), "H800 PCIe"),
        (device("NVIDIA H100", "9.0", 132, 93.1), "H100 SXM 94GB"),
        (device("NVIDIA H100 NVL", "9.0", 132, 93.1), "H100 NVL"),
        (device("NVIDIA L20", "8.9", 92, 44.5), "L20"),
        (device("NVIDIA A40", "8.6", 84, 44.4), "A40"),
        (device("NVIDIA A30", "8.0", 56, 23.5), "A30"),
        (device("Tesla V100S-PCIE-32GB", "7.0", 80, 31.7), "V100S PCIe"),
        (device("NVIDIA GB10", "12.1", 48, 119.7), "GB10"),
        (device("NVIDIA RTX 6000 Ada Generation", "8.9", 142, 47.5), "RTX 6000 Ada"),
        (device("NVIDIA RTX A5000", "8.6", 64, 23.6), "RTX A5000"),
        (device("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "12.0", 188, 95), "RTX PRO 6000 Max-Q"),
        (device("NVIDIA GeForce RTX 3070 Ti", "8.6", 48, 7.8), "RTX 3070 Ti"),
        (device("NVIDIA GeForce RTX 4060 Ti", "8.9", 34, 15.6), "RTX 4060 Ti"),
        (device("NVIDIA GeForce RTX 4080", "8.9", 76, 15.7), "RTX 4080"),
        (device("NVIDIA GeForce RTX 5080", "12.0", 84, 15.5), "RTX 5080"),
        (device("AMD Instinct MI308X", "9.4", 80, 192, 64), "MI308X"),
        (device("Radeon RX 7900 XTX", "11.0", 48, 24), "RX 7900 XTX"),
    ],
)
def test_a_card_is_known_with_or_without_its_sm_count(recorded, expected):
    assert identified(recorded) == identified(without_sms(recorded)) == expected


@pytest.mark.parametrize(
    "recorded",
    [
        device("NVIDIA GeForce RTX 3090 Ti", "8.6", 84, 24),
        device("NVIDIA GeForce RTX 4090 D", "8.9", 114, 24),
        device("NVIDIA GeForce RTX 4080 SUPER", "8.9", 80, 15.6),
        device("AMD Instinct MI250X/MI250", "9.0", 110, 64, 64),
    ],
)
def test_a_look_alike_without_its_sm_count_is_not_the_base_card(recorded):
    assert identified(without_sms(recorded)) is None


def test_fp8_is_twice_bf16_on_every_hopper_card():
    hopper = [gpu for gpu in add_gpus() if (gpu.compute_capability, gpu.warp_size) == ("9.0", 32)]
    assert {"H100 NVL", "H200 NVL", "H20", "H800 SXM"} <= {gpu.name for gpu in hopper}
    for gpu in hopper:
        assert gpu.matrix_tflops["fp8"] == pytest.approx(2 * gpu.matrix_tflops["bf16"], rel=0.001), gpu.name


def test_every_card_has_compute_peaks_and_links_to_its_sources():
    for gpu in add_gpus():
        assert "fp16" in gpu.matrix_tflops, gpu.name
        assert "fp32" in gpu.vector_tflops, gpu.name
        assert {line.partition("://")[0] for line in gpu.source.splitlines()} == {"https"}, gpu.name


@pytest.mark.parametrize(("wanted", "name"), [("mi300x", "MI300X"), ("h100-sxm", "H100 SXM"), ("NVIDIA B200", "B200")])
def test_gpu_by_name(wanted, name, trace):
    mm(trace)
    assert trace.analyze(gpu=wanted).subject.gpu.name == name


SPEC = {"name": "Mine", "memory_gb_per_s": 1, "matrix_tflops": {"bf16": 1}}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("g.json", json.dumps(SPEC).encode()),
        ("g.json", json.dumps(SPEC, indent=1).replace("\n", "\r\n").encode("utf-8-sig")),
        ("g.json", json.dumps(SPEC).encode("utf-16")),
        ("GPU.TOML", b'name = "Mine"\nmemory_gb_per_s = 1\nmatrix_tflops = { bf16 = 1 }'),
        ("g.toml", 'name = "Mine"\r\nmemory_gb_per_s = 1\r\n[matrix_tflops]\r\nbf16 = 1'.encode("utf-8-sig")),
    ],
)
def test_gpu_from_a_file(name, content, trace, tmp_path):
    mm(trace, 10)
    (tmp_path / name).write_bytes(content)
    traffic = 2 * (64 * 32 + 32 * 16 + 64 * 16)
    assert one(trace.analyze(gpu=tmp_path / name), "ops")["pct_roofline"] == pytest.approx(100 * traffic / 10_000)


@pytest.mark.parametrize(
    ("content", "named"),
    [("{", "not a device spec"), (json.dumps(SPEC | {"memory_gb_per_s": 0}), "memory_gb_per_s"), ("[]", "spec")],
)
def test_a_bad_spec_fails_before_the_trace_is_read(content, named, tmp_path, tl):
    (tmp_path / "g.json").write_text(content)
    assert tl("analyze", __file__, "--gpu", tmp_path / "g.json").is_refusal("g.json", named)


def test_an_unclear_name_lists_the_choices(tl):
    assert tl("analyze", __file__, "--gpu", "a100").is_refusal("A100 SXM 40GB", "A100 PCIe 80GB")
    assert tl("analyze", __file__, "--gpu", "z9").is_refusal("no such device", "MI300X")
