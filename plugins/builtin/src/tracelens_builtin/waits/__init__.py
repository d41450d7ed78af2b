"""The wait rules: when the host waits for the GPU, and when one stream waits for another."""

from collections.abc import Iterator

import pandas as pd

from tracelens_builtin.waits import between_streams
from tracelens_builtin.waits.host_inferred import inferred_waits
from tracelens_builtin.waits.host_stated import stated_waits
from tracelens_core import Analysis, hookimpl
from tracelens_core.toolkit.waits import HostWaits, StreamWaits, Threads, Tracks


@hookimpl
def find_waits(analysis: Analysis, threads: Threads, tracks: Tracks) -> Iterator[HostWaits | StreamWaits]:
    stated = stated_waits(analysis, threads, tracks)
    yield _host_waits(stated)
    yield _host_waits(inferred_waits(analysis, threads, tracks, stated))
    yield from between_streams.told_to_wait(analysis, tracks)
    yield from between_streams.late_starts(analysis, tracks)


def _host_waits(rows: pd.DataFrame) -> HostWaits:
    return HostWaits(*(rows[field] for field in HostWaits._fields))
