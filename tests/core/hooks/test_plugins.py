import sys

import pytest
from support import NCCL, mm, notice, one, rows, small_run, times

from tracelens_core.testing import tensor


@pytest.fixture
def install(tmp_path, monkeypatch, extension):
    """Makes a distribution that the entry point machinery finds."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, body):
        extension(body, f"module_{name}")
        monkeypatch.delitem(sys.modules, f"module_{name}", raising=False)
        (info := tmp_path / f"dist_{name}-1.2.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: dist-{name}\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text(f"[tracelens]\n{name} = module_{name}\n")

    return write


@pytest.fixture
def path(tmp_path):
    return small_run().save(tmp_path / "t.json")


def categoriser(category):
    return f"@hookimpl\ndef categorize_op(op):\n    return {category!r} if op.name == 'aten::mm' else None\n"


def test_the_four_hooks_work_together(trace, extension):
    plugin = extension("""
        @hookimpl
        def post_process_tree(tree):
            for op in tree.find("my::fused"):
                tree.inject(PseudoOp(name="my::part", inputs=op.inputs), tree.gpu_events(op)[:1])
        @hookimpl
        def update_perf_models(models):
            models["my::p*"] = lambda op: Cost(flops=3, bytes=op.inputs[0].nbytes)
        @hookimpl
        def categorize_op(op):
            return "mine" if op.name == "my::part" else None
        @hookimpl
        def dtype_bytes(dtype):
            return 0.5 if dtype == "int4" else None
    """)
    with trace.op("my::fused", tensor(100, dtype="int4")):
        trace.kernel("a", 1)
        trace.kernel("b", 2)
    row = one(trace.analyze(extension_files=[plugin]), "ops", name="my::part")
    assert [row[c] for c in ("category", "gpu_time_us", "flops", "bytes", "origin")] == ["mine", 1, 3, 50, "pseudo-op"]
    assert times(trace.analyze(), "ops", "name") == {"my::fused": 3}  # the registry did not outlive its analysis


@pytest.mark.parametrize(
    ("chosen", "category"),
    [((), "zz"), (("--plugins", "zz,aa"), "aa"), (("--plugins", "aa"), "aa"), (("--plugins", "none"), "gemm")],
)
def test_order_decides_who_wins(chosen, category, install, path, tl):
    for name in ("zz", "aa"):
        install(name, categoriser(name))
    assert tl("analyze", path, "--json", *chosen).json["tables"]["ops"][0]["category"] == category


@pytest.mark.parametrize("flag", ["--extension-file", "--extension_file"])
def test_an_extension_file_comes_last_and_a_disagreement_is_reported(flag, install, extension, path, tl):
    install("zz", categoriser("zz"))
    report = tl("analyze", path, "--json", "--plugins", "zz", flag, extension(categoriser("local"))).json
    assert (report["plugins"], report["tables"]["ops"][0]["category"]) == (["zz", "ext.py"], "local")
    assert any("zz and ext.py" in found["message"] for found in report["notices"])


def test_installed_plugins_are_listed(install, tl):
    install("aa", categoriser("x"))
    listed = tl("plugins", "--json", "--plugins", "aa").json
    assert {key: listed[-1][key] for key in ("order", "name", "version", "hooks")} == {
        "order": len(listed), "name": "aa", "version": "1.2", "hooks": ["categorize_op"],
    }  # fmt: skip
    assert "aa" in tl("plugins").out


@pytest.mark.parametrize(("call", "is_reported"), [("models.__setitem__", True), ("models.override", False)])
def test_replacing_a_model_is_reported_unless_it_is_meant(call, is_reported, extension):
    plugin = extension(f"@hookimpl\ndef update_perf_models(models):\n    {call}('aten::mm', lambda op: Cost(flops=1))")
    report = small_run().analyze(extension_files=[plugin])
    assert (one(report, "ops", name="aten::mm")["flops"], bool(notice(report, "plugin_conflict"))) == (1, is_reported)


def test_two_claims_on_one_kernel_are_reported(extension):
    body = "@hookimpl\ndef post_process_tree(tree):\n    tree.inject(PseudoOp(name={!r}), tree.ids(kind=Kind.KERNEL))"
    report = small_run().analyze(extension_files=[extension(body.format(name), name) for name in ("a", "b")])
    assert (times(report, "ops", "name"), "a.py and b.py" in notice(report, "plugin_conflict")) == ({"a": 240}, True)


def test_a_plugin_is_asked_about_communication_kernels_too(trace, extension):
    trace.kernel(NCCL, 5)
    mm(trace, 7)
    report = trace.analyze(extension_files=[extension("@hookimpl\ndef categorize_op():\n    return 'all'")])
    assert times(report, "categories", "category") == {"all": 12}


SETTINGS = """
    class Plugin:
        class Settings(BaseModel):
            label: int = 1
        @hookimpl
        def categorize_op(self, settings):
            print("noise")
            return f"c{settings.label}"
"""


def test_settings_reach_their_plugin_and_its_prints_stay_out_of_the_results(extension, path, tl):
    done = tl("analyze", path, "--json", "--extension-file", extension(SETTINGS), "--set", "ext.label=7")
    assert done.json["tables"]["categories"][0]["category"] == "c7"


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("ext.label=x", "integer"),
        ("ext.lable=1", "it has: label"),
        ("no.a=1", "no plugin no"),
        ("ext", "PLUGIN.OPTION=VALUE"),
    ],
)
def test_a_bad_setting_is_refused_by_name(setting, named, extension, path, tl):
    assert tl("analyze", path, "--extension-file", extension(SETTINGS), "--set", setting).is_refusal(named)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("def broken(:", "SyntaxError"),
        ("import not_installed", "not_installed"),
        ("raise SystemExit(0)", "SystemExit"),
        ("x = 1", "implements no hook"),
        ("def categorize_op(op): pass", "not marked"),
        ("@hookimpl\ndef categorise_op(op): pass", "did you mean categorize_op"),
        ("@hookimpl\ndef categorize_op(operator): pass", "operator"),
        ("@hookimpl\ndef categorize_op(op): return 3", "must return"),
        ("@hookimpl\ndef dtype_bytes(dtype): return -1", "must return"),
        ("@hookimpl\ndef post_process_tree(tree): 1 / 0", "ZeroDivisionError"),
        ("@hookimpl\ndef update_perf_models(models): models['aten::mm'] = lambda op: 5", "must return a Cost"),
        ("@hookimpl\ndef add_tables(): yield 'table'", "of type str"),
        (
            "@hookimpl\ndef add_tables(): yield Table('../x', Layout(title='', columns={}), pd.DataFrame())",
            "table's name",
        ),
        ("@hookimpl\ndef find_steps(): return [Step(number=1, start_ns=0, end_ns=1)] * 2", "same number"),
    ],
)
def test_a_failing_plugin_is_named_in_one_line(body, named, extension, path, tl):
    assert tl("analyze", path, "--extension-file", extension(body)).is_refusal("ext.py", named, status=3)


def test_debug_shows_the_traceback(extension, path, tl):
    done = tl("analyze", path, "--debug", "--extension-file", extension("@hookimpl\ndef add_tables(): 1 / 0"))
    assert (done.status, 'ext.py", line' in done.err) == (3, True)


def test_a_command_goes_by_its_registered_name(install, tl):
    install("names", """
        def other(): print("by its function")
        @hookimpl
        def add_commands(app):
            app.command("renamed")(other)
            app.command("other")(lambda: print("by its name"))
    """)  # fmt: skip
    assert (tl("other").out, tl("renamed").out) == ("by its name\n", "by its function\n")


def test_what_is_missing(path, tl, monkeypatch):
    assert tl("analyze", path, "--extension-file", "gone.py").is_refusal("gone.py", "no such file")
    monkeypatch.setattr("tracelens_core.hooks.discovery.entry_points", lambda group: [])
    assert tl("analyze", path, "--plugins", "te_v2").is_refusal("installed: none", "tracelens-plugin-te2")
    assert tl("vllm", "plot").is_refusal("tracelens-plugin-vllm")


def test_a_broken_install_names_its_distribution_and_can_be_left_out(install, path, tl):
    install("bad", "raise ImportError('no libfoo')")
    assert tl("analyze", path).is_refusal("bad", "dist-bad", "no libfoo", status=3)
    assert (tl("analyze", path, "--plugins", "none").status, tl("--help").status) == (0, 0)


def test_tables_findings_steps_devices_and_commands(install, trace, tl, tmp_path):
    install("more", """
        @hookimpl
        def find_steps(tree):
            return [Step(number=9, start_ns=1_000_000, end_ns=1_020_000, label="all")]
        @hookimpl
        def add_gpus():
            yield GpuSpec(name="Custom", match=("H100 HBM3",), memory_gb_per_s=1)
        @hookimpl
        def add_findings(analysis):
            yield Finding(kind="k", title="Mine", saving_us=5, where="w", evidence="e", advice="a")
        @hookimpl
        def add_tables(analysis):
            layout = Layout(title="Extra", columns={"events": "How many."}, screen_rows=1)
            yield Table("extra", layout, pd.DataFrame({"events": [len(analysis.work)]}))
        @hookimpl
        def add_commands(app):
            app.command("hello")(lambda: print("hi"))
    """)  # fmt: skip
    mm(trace, 10)
    report = trace.analyze()
    assert (report.subject.gpu.name, one(report, "steps")["label"], rows(report, "extra")) == (
        "Custom",
        "all",
        [{"events": 1}],
    )
    screen = tl("analyze", trace.save(tmp_path / "t.json")).out
    assert ("Extra" in screen, "Mine: saves" in screen, tl("hello").out) == (True, True, "hi\n")
