"""`tl plugins` and `tl plugins new`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from tracelens_core.toolkit import options

app = Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def plugins(
    context: Context,
    names: options.Plugins = None,
    extension_files: options.ExtensionFiles = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with each plugin's settings.")] = False,
) -> None:
    """List the plugins in order, or start a new one."""
    if context.invoked_subcommand:
        return
    from tracelens_core import list_plugins

    listed = list_plugins(plugins=names, extension_files=extension_files or ())
    if as_json:
        print(json.dumps(listed, indent=2))
        return
    cells = [{"order": "order", "name": "name", "version": "version", "builtin": "builtin", "hooks": "hooks"}]
    cells += [row | {"builtin": "yes" if row["builtin"] else "", "hooks": ", ".join(row["hooks"])} for row in listed]
    name_width = max(len(row["name"]) for row in cells)
    for row in cells:
        print(
            f"{row['order']:>5}  {row['name']:<{name_width}}  {row['version']:<7}  {row['builtin']:<7}  {row['hooks']}"
        )


@app.command()
def new(
    name: Annotated[str, Argument(metavar="NAME", help="The plugin's name, such as my_ops.")],
    directory: Annotated[Path, Option("--directory", metavar="FOLDER", help="Where to put its folder.")] = Path(),
) -> None:
    """Write a small plugin package, with a test, to start from."""
    from tracelens_builtin.catalogue.scaffold import write_plugin

    folder = write_plugin(name, directory)
    print(f"Wrote {folder}. Next:\n  pip install -e '{folder.absolute()}[test]'\n  pytest '{folder}'\n  tl plugins")
