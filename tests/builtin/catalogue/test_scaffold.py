import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest


@pytest.mark.slow
def test_a_new_plugin_installs_is_found_and_passes_its_test(tl, tmp_path):
    """The environment is fresh, and borrows only the dependencies. `nox -s installed` borrows nothing."""
    assert tl("plugins", "new", "my-ops", "--directory", tmp_path).status == 0
    venv.create(environment := tmp_path / "env", with_pip=True)
    paths = sysconfig.get_paths(vars={"base": environment})
    Path(paths["purelib"], "outer.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")

    def python(*arguments):
        done = subprocess.run(
            [Path(paths["scripts"], "python"), "-m", *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    python("pip", "install", "--no-deps", "./tracelens-plugin-my-ops")
    assert "my_ops" in python("tracelens_core", "plugins")
    assert "1 passed" in python("pytest", "-q", "tracelens-plugin-my-ops")


@pytest.mark.parametrize(
    ("name", "named"), [("../up", "cannot name"), ("9lives", "cannot name"), ("models", "taken"), ("twice", "exists")]
)
def test_a_bad_plugin_name_is_refused(name, named, tl, tmp_path):
    (tmp_path / "tracelens-plugin-twice").mkdir()
    assert tl("plugins", "new", name, "--directory", tmp_path).is_refusal(named)
