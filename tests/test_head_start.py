"""The command starts a large trace's workers early. The reader takes them over, and none outlives the command."""

import gzip
import json

import pytest
from support import small_run

from tracelens_core import workers
from tracelens_core.builtin.kineto import reader
from tracelens_core.cli import head_start
from tracelens_core.read import cache

pytestmark = pytest.mark.slow


@pytest.fixture
def pools(tmp_path, monkeypatch):
    """Every pool that is made, while any trace counts as large. Each is a list of its processes, filled at its end."""
    monkeypatch.setattr(reader, "_WORTH_WORKERS_BYTES", 0)
    monkeypatch.setattr(head_start, "_LARGE_BYTES", {".json.gz": 0})
    monkeypatch.setenv("TRACELENS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "FEWEST_EVENTS", 0)
    monkeypatch.setattr(cache, "SMALLEST_FILE_BYTES", 0)
    made, new_pool = [], workers._new_pool

    def watched(count):
        pool, processes = new_pool(count), []
        shutdown = pool.shutdown

        def noting_its_processes(**options):
            processes.extend(pool._processes.values())
            shutdown(**options)

        pool.shutdown = noting_its_processes
        made.append(processes)
        return pool

    monkeypatch.setattr(workers, "_new_pool", watched)
    return made


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "t.json.gz").write_bytes(gzip.compress(json.dumps(small_run().events).encode()))
    return path


def living(pools):
    return [[process.is_alive() for process in processes] for processes in pools]


@pytest.mark.parametrize("command", ["analyze", "whatif"])
def test_the_reader_takes_the_early_workers_and_a_cached_trace_gets_none(command, pools, path, tl):
    first, again = (tl(command, path, "--json", "--jobs", 3).json for _ in range(2))
    assert (living(pools), first) == ([[False, False]], again)


def test_they_end_if_nothing_is_read(pools, path, tl):
    assert tl("analyze", path, "--jobs", 2, "--gpu", "no such GPU").status == 2
    assert living(pools) == [[False]]


def test_one_job_starts_none(pools, path, tl):
    assert (tl("analyze", path, "--jobs", 1).status, pools) == (0, [])
