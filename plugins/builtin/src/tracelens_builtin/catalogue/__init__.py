"""`tl plugins`, and the plugins that are published beside `tl`, so that it can say which one to install."""

from typer import Typer

from tracelens_builtin.catalogue import command
from tracelens_core import KnownPlugin, hookimpl


@hookimpl
def add_commands(app: Typer) -> None:
    app.add_typer(command.app, name="plugins")


@hookimpl
def list_known_plugins() -> list[KnownPlugin]:
    return [
        _ours("te_v2", "te2"),
        _ours("megatron", "megatron"),
        _ours("vllm", "vllm", commands=("vllm",)),
        _ours("transpose_bench", "transpose-bench", commands=("bench-transpose",)),
        _ours("nsys", "nsys"),
        _ours("perfetto", "perfetto", suffixes=(".pftrace",)),
        _ours("sql", "sql", commands=("query",)),
        _ours("mcp", "mcp", commands=("mcp",)),
        _ours("rocprof", "rocprof"),
        _ours("jax", "jax"),
    ]


def _ours(name: str, distribution: str, commands: tuple[str, ...] = (), suffixes: tuple[str, ...] = ()) -> KnownPlugin:
    installation = f"tracelens-plugin-{distribution}, in a checkout with `pip install ./plugins/{name}`"
    return KnownPlugin(name, installation, commands, suffixes)
