"""Analyse ranks on a Dask cluster whose workers see the same file system."""

from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tracelens_core import TraceError, TracelensError, hookimpl

_CONNECT_SECONDS = 10


@hookimpl
def run_on_cluster(
    task: Callable[[Path], Any], paths: Sequence[Path], address: str, plugins: Sequence[str]
) -> Iterator[tuple[Path, Any]]:
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise TracelensError("--scheduler needs Dask; install the extra, as in `pip install '.[dask]'`") from error
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TracelensError(f"--scheduler {address}: cannot connect: {error}") from error
    with client:
        _check_workers(client, plugins, address)
        futures = {client.submit(task, path.absolute(), pure=False): path for path in paths}
        for future in as_completed(list(futures), loop=client.loop):
            path = futures.pop(future)
            try:
                yield path, future.result()
            except KilledWorker:
                yield path, [TraceError(f"{path}: every worker that tried it died, perhaps for want of memory")]


def _check_workers(client: Any, plugins: Sequence[str], address: str) -> None:
    def installed() -> tuple[list[str], list[str]]:
        # Nested, so that it travels by value and runs on a worker that lacks this package.
        from importlib.metadata import distributions, entry_points

        versions = [found.version for found in distributions(name="tracelens-core")]
        return versions[:1], [point.name for point in entry_points(group="tracelens")]

    try:
        client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
    except TimeoutError as error:
        raise TracelensError(f"--scheduler {address}: the cluster has no workers") from error
    ours = version("tracelens-core")
    for worker, answer in client.run(installed, on_error="ignore").items():
        if answer[0] != [ours]:
            raise TracelensError(f"worker {worker} lacks tracelens-core {ours}; install it there")
        if missing := [name for name in plugins if name not in answer[1]]:
            raise TracelensError(
                f"worker {worker} lacks the plugin {missing[0]}; install it there, or choose --plugins"
            )
