"""The code in the docs runs, their links lead somewhere, and the generated pages are current."""

import re
import runpy

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("plugins/*/README.md")]


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_tutorials_plugin_passes_its_own_test(tmp_path, monkeypatch):
    *plugin, test = python_blocks("writing-a-plugin.md")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_ops.py").write_text("\n".join(plugin))
    (tmp_path / "test_my_ops.py").write_text(test)
    runpy.run_path("test_my_ops.py")["test_fused_linear"]()


def test_the_python_page(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec("\n".join(python_blocks("python.md")), {})
    assert "('aten::mm', 'aten::gelu'), 12" in capsys.readouterr().out  # 4 layers in each of 3 steps


@pytest.mark.parametrize("block", re.findall(r"```console\n\$ tl (.*?)```", PAGES[0].read_text(), re.DOTALL))
def test_the_readme_shows_what_its_commands_print(block, tl, monkeypatch):
    command, shown = block.split("\n", 1)
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("COLUMNS", "100")
    assert shown in tl(*command.split()).out


def test_generated_pages_are_current():
    for name, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert (ROOT / "docs" / name).read_text() == text, "run `python docs/generate.py`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
