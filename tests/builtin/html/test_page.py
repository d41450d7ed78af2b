import csv
import json
import re

import openpyxl
import pytest
from support import EXAMPLE, FIXTURES, mm, small_run

import tracelens_core
from tracelens_builtin.exports import workbook as sheets
from tracelens_builtin.html import page
from tracelens_core.testing import TraceBuilder
from tracelens_core.toolkit.colours import colour_of

HOSTILE = [
    "=1+1",
    "@SUM(A1)",
    "</script><img src=x onerror=alert(1)>",
    "[bold]x[/bold]",
    "\x1b[2Jwipe",
    "<r>x</r>",
    "{{7*7}}",
]


@pytest.fixture
def path(tmp_path):
    return small_run().save(tmp_path / "t.json")


@pytest.fixture
def hostile(tmp_path):
    trace = TraceBuilder()
    for number, name in enumerate(HOSTILE):
        with trace.module(name), trace.op(name):
            trace.kernel(name, 100 - number)
    return trace.save(tmp_path / "hostile.json")


def test_names_stay_text_in_the_terminal(hostile, tl):
    out = tl("analyze", hostile).out
    assert ("[bold]x[/bold]" in out, r"\x1b[2Jwipe" in out, "\x1b" in out) == (True, True, False)


def test_names_stay_text_in_every_file(hostile, tmp_path, tl):
    done = tl("analyze", hostile, *(f"-o{tmp_path}/{name}" for name in ("r.html", "r.xlsx", "r.json", "csv/")))
    assert done.status == 0
    html = (tmp_path / "r.html").read_text()
    assert (html.count("</script>"), "<img" in html, "{{7*7}}" in html) == (2, False, True)  # the data and the code
    book = openpyxl.load_workbook(tmp_path / "r.xlsx")
    assert [row[0].value.strip() for row in book["ops"].iter_rows(min_row=2)] == [
        n.replace("\x1b", r"\x1b") for n in HOSTILE
    ]
    assert not [cell for sheet in book for row in sheet.iter_rows() for cell in row if cell.data_type == "f"]
    with (tmp_path / "csv/ops.csv").open() as file:
        assert [row["name"] for row in csv.DictReader(file)][:2] == ["'=1+1", "'@SUM(A1)"]
    assert [row["name"] for row in json.loads((tmp_path / "r.json").read_text())["tables"]["ops"]] == HOSTILE


def test_the_workbook_has_a_summary_filters_and_numbers(path, tmp_path, tl):
    tl("analyze", path, "-o", tmp_path / "r.xlsx")
    book = openpyxl.load_workbook(tmp_path / "r.xlsx")
    sheet = book["categories"]
    assert (book.sheetnames[0], sheet.freeze_panes, sheet.auto_filter.ref) == ("Summary", "B2", "A1:E3")
    assert [cell.value for cell in sheet[2]][:2] == ["gemm", 200]


def test_files_for_reading_leave_out_what_is_empty_or_only_drawn(path, tmp_path, tl):
    tables = tl("analyze", path, "--json", *(f"-o{tmp_path}/{name}" for name in ("r.xlsx", "r.html", "csv/"))).json[
        "tables"
    ]
    book, html = openpyxl.load_workbook(tmp_path / "r.xlsx"), (tmp_path / "r.html").read_text()
    filled = [name for name, rows in tables.items() if rows]
    assert (tables["collectives"], "view_slices" in tables) == ([], False)
    assert book.sheetnames == ["Summary", *filled, "Columns"]
    assert re.findall(r'<details class="table" id="(\w+)"', html) == filled
    assert not list(tmp_path.glob("csv/view_*"))

    assert {row["link_gb_per_s"] for row in tables["ops"]} == {None}
    assert "link_gb_per_s" not in [cell.value for cell in book["ops"][1]]
    assert "link GB/s" not in html


def test_the_workbooks_summary_answers_and_places_each_finding(tmp_path, tl):
    tl("analyze", EXAMPLE, "-o", tmp_path / "r.xlsx")
    lines = {row[0].value: row for row in openpyxl.load_workbook(tmp_path / "r.xlsx")["Summary"].iter_rows()}
    assert "forward (model.py:27) in Attention" in [cell.value for cell in lines["Attention is not fused"]]
    assert any(str(line).startswith("GPU kernels limit the step") for line in lines)
    assert any(str(line).startswith("After all 3") for line in lines)
    assert lines["gemm"][0].fill.fgColor.rgb[2:].lower() == colour_of("gemm")[1:]


def test_workbook_within_excels_limits(trace, tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_ROWS", 2)
    for letter in "abcde":
        trace.kernel(letter * 40_000)
    report = trace.analyze()
    for name in ("x" * 40, "x" * 41, "summary"):
        report.add(tracelens_core.Table(name, report.layouts["timeline"], report.tables["timeline"]))
    sheets.write_workbook(report, tmp_path / "r.xlsx")
    book = openpyxl.load_workbook(tmp_path / "r.xlsx")
    assert [book[name].max_row for name in ("kernels", "kernels 2", "kernels 3")] == [3, 3, 2]
    assert 32_000 < len(book["kernels"]["A2"].value) <= 32_767
    assert {"x" * 31, "x" * 29 + " 2", "summary 2"} <= set(book.sheetnames)


@pytest.mark.slow
def test_the_page_stays_small_and_says_what_it_left_out(trace, tmp_path):
    for number in range(1500):
        with trace.step(number), trace.module(f"{'<' * 200}_{number}"):
            mm(trace, m=number + 1, kernel="<" * 500 + str(number))
    page.write_page(trace.analyze(), tmp_path / "r.html")
    html = (tmp_path / "r.html").read_text()
    assert len(html.encode()) < 5_000_000
    assert re.search(r"the first \d+ of 1,500 rows", html)
    assert re.search(r"\d+ of 1,500 bars are drawn", html)
    assert "700 smaller modules" in html


def test_a_saved_report_draws_the_same_page(tmp_path, tl):
    tl("analyze", EXAMPLE, f"-o{tmp_path}/direct.html", f"-o{tmp_path}/r.json")
    tl("analyze", tmp_path / "r.json", f"-o{tmp_path}/saved.html")
    assert "<canvas" in (direct := (tmp_path / "direct.html").read_text())
    assert (tmp_path / "saved.html").read_text() == direct


def test_a_saved_report_stands_in_for_its_trace(path, tmp_path, tl):
    direct = tl("analyze", path, "-o", tmp_path / "r.json")
    assert tl("analyze", tmp_path / "r.json").out == direct.out
    assert tl("analyze", tmp_path / "r.json", "--json").json == tl("analyze", path, "--json").json
    assert tl("analyze", tmp_path / "r.json", "--step", 0).is_refusal("saved report")


@pytest.mark.parametrize(
    "resave", [lambda text: text, lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True)]
)
@pytest.mark.parametrize("name", ["report_v1.synthetic.json", "report_v2.synthetic.json"])
def test_a_report_of_each_schema_version_always_opens_whole(name, resave, tmp_path, tl):
    """Never regenerate these fixtures: they stand for what users have stored."""
    text = (FIXTURES / name).read_text()
    (path := tmp_path / "r.json").write_text(resave(text), encoding="utf-8-sig")
    assert tl("analyze", path, *(f"-o{tmp_path}/again.{suffix}" for suffix in ("json", "html", "xlsx"))).status == 0
    stored = json.loads(text)
    opened = json.loads((tmp_path / "again.json").read_text())
    assert (opened["tables"], opened["notices"]) == (stored["tables"], stored["notices"])
    assert tl("analyze", path).out == tl("analyze", FIXTURES / name).out
    assert tl("diff", path, path, "--fail-above", "0%").status == 0


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda text: text[: len(text) // 2], "damaged report"),
        (lambda text: text.replace('"schema_version":2', '"schema_version":3'), "newer tl"),
        (lambda text: text.replace('"layouts"', '"other"'), "layouts"),
    ],
)
def test_a_damaged_report(damage, named, path, tmp_path, tl):
    (tmp_path / "r.json").write_text(damage(tl("analyze", path, "--json").out))
    assert tl("analyze", tmp_path / "r.json").is_refusal(named)


@pytest.mark.parametrize(
    ("target", "named"), [("r.pdf", ".html"), ("no/such/r.html", "does not exist"), ("t.json/", "not a folder")]
)
def test_a_bad_output_path_fails_before_the_work(target, named, path, tmp_path, tl):
    assert tl("analyze", "never-opened.json", "-o", f"{tmp_path}/{target}").is_refusal(named)


def test_no_trace_is_overwritten(path, tmp_path, tl):
    before = path.read_bytes()
    (tmp_path / "link.html").symlink_to(path)
    assert tl("analyze", path, "-o", path).is_refusal("an input")
    assert tl("analyze", path, "-o", tmp_path / "link.html").is_refusal("an input")
    assert tl("analyze", "-o", path, "other.json").is_refusal("tl did not write it")
    assert path.read_bytes() == before


def test_a_failure_leaves_no_output_half_written(path, tmp_path, tl, monkeypatch):
    def disk_full(report, target):
        target.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(page, "write_page", disk_full)
    (tmp_path / "r.html").write_text("old")
    assert tl("analyze", path, f"-o{tmp_path}/r.json", f"-o{tmp_path}/r.html", "--force").is_refusal("No space")
    assert (sorted(file.name for file in tmp_path.iterdir()), (tmp_path / "r.html").read_text()) == (
        ["r.html", "t.json"],
        "old",
    )
