"""Write a new plugin package from the template."""

import re
from importlib.resources import files
from pathlib import Path

from jinja2 import Template

from tracelens_core import TracelensError, list_plugins

_FILES = {
    "pyproject.toml.j2": "pyproject.toml",
    "README.md.j2": "README.md",
    "plugin.py.j2": "src/tracelens_{name}/__init__.py",
    "test.py.j2": "tests/test_{name}.py",
}


def write_plugin(wanted: str, directory: Path) -> Path:
    name = wanted.replace("-", "_").lower()
    if not re.fullmatch(r"[a-z][a-z0-9]*(?:_[a-z0-9]+)*", name):
        raise TracelensError(f"{wanted!r} cannot name a plugin; use letters, digits and underscores, as in my_ops")
    if name in ("none", "core", *(plugin["name"] for plugin in list_plugins(plugins=[]))):
        raise TracelensError(f"the name {name} is taken by tl itself")
    distribution = f"tracelens-plugin-{name.replace('_', '-')}"
    folder = directory / distribution
    try:
        folder.mkdir(parents=True)
        for template, target in _FILES.items():
            source = files(__package__).joinpath("template", template).read_text(encoding="utf-8")
            path = folder / target.format(name=name)
            path.parent.mkdir(parents=True, exist_ok=True)
            text = Template(source, keep_trailing_newline=True).render(name=name, distribution=distribution)
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise TracelensError(f"{folder}: {error.strerror}") from error
    return folder
