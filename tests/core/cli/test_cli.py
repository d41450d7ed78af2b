import os
import signal
import subprocess
import sys
from functools import partial

import pytest
from support import EXAMPLE, small_run

TL = [sys.executable, "-m", "tracelens_core"]


def test_the_example_fits_one_screen(tl):
    lines = tl("analyze", EXAMPLE).out.splitlines()
    assert max(map(len, lines)) <= 100
    assert len(lines) <= 45
    for heading in ("Run", "GPU time", "Top ops", "What to change first"):
        assert any(line.startswith(heading) for line in lines)


@pytest.mark.slow
def test_every_table_prints(tl, tmp_path):
    for name in ["notices", *tl("analyze", EXAMPLE, "--json", "-o", saved := tmp_path / "r.json").json["tables"]]:
        done = tl("analyze", saved, "--table", name, "--top", 3)
        assert (done.status, max(map(len, done.out.splitlines())) <= 100) == (0, True)
    assert list(tl("analyze", EXAMPLE, "--table", "ops", "--json").json["tables"]) == ["ops"]
    assert tl("analyze", EXAMPLE, "--table", "op").is_refusal("timeline, categories, ops")


def test_tree_shows_what_lies_around_an_op(tl, tmp_path):
    path = small_run().save(tmp_path / "t.json")
    lines = [
        line.split("  ")[0] or line.split()[0]
        for line in tl("tree", path, "--op", "mm", "--call", 2).out.splitlines()[2:]
    ]
    assert lines == [
        "↓ ProfilerStep#1",
        "↓ nn.Module: Net_0",
        "↓ nn.Module: Linear_0",
        "aten::mm",
        "cudaLaunchKernel",
        "nvjet_tst_64x8",
    ]
    assert tl("tree", path, "--op", "aten::rleu").is_refusal("did you mean aten::relu")


def test_help_imports_nothing_heavy():
    code = "import sys; from tracelens_core.cli.main import main; main(['--help']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"numpy", "pandas", "pydantic", "matplotlib", "torch"}.isdisjoint(modules)


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_closed_pipe_ends_quietly(options):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*TL, "analyze", EXAMPLE, *options], stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_ends_quietly(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*TL, "analyze", pipe], stderr=subprocess.PIPE, preexec_fn=as_in_a_terminal) as process:
        with pipe.open("wb", 0) as feed:
            feed.write(b'{"traceEvents": [' + b" " * 1_000_000)  # returns once tl is reading
            process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read().strip()) == (130, b"")


def test_an_ascii_terminal(tmp_path):
    done = subprocess.run(
        [*TL, "analyze", EXAMPLE], capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}, check=False
    )
    assert (done.returncode, b"aten::" in done.stdout) == (0, True)


def test_a_kernel_goes_by_the_name_that_the_screen_shows(tl, trace, tmp_path):
    trace.kernel("void ns::get_rows<float>(float const*)")
    path = trace.save(tmp_path / "t.json")
    assert "get_rows" in tl("tree", path, "--op", "get_rows").out
    assert tl("repro", path, "--op", "get_*").is_refusal("no op and no inputs")
