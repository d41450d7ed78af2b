"""A large trace goes by batches, a second thread and wider integers. None of that may change a report."""

import threading

import numpy as np
import pytest
from support import random_run, small_run

import tracelens_core
from tracelens_core import Kind, Lane, StoreBuilder, threads, to_json
from tracelens_core.plugins.hooks import Hooks
from tracelens_core.toolkit import searching


@pytest.mark.parametrize("seed", range(3))
def test_batches_and_a_second_thread_change_nothing(seed, tmp_path, monkeypatch):
    path = random_run(seed).save(tmp_path / "run.json")
    whole = to_json(tracelens_core.analyze(path))
    monkeypatch.setattr(searching, "BATCH_ROWS", 7)
    monkeypatch.setattr(threads, "FEWEST_EVENTS", 0)
    assert to_json(tracelens_core.analyze(path)) == whole


def test_every_hook_runs_on_the_callers_thread(monkeypatch):
    seen, call = set(), Hooks.call

    def watched(*arguments, **named):
        seen.add(threading.current_thread())
        return call(*arguments, **named)

    monkeypatch.setattr(Hooks, "call", watched)
    monkeypatch.setattr(threads, "FEWEST_EVENTS", 0)
    small_run().analyze()
    assert seen == {threading.current_thread()}


@pytest.mark.parametrize(("count", "first_correlation"), [(62, 1), (64, 2**31 - 40), (130, 2**62), (17_000, 1)])
def test_a_store_keeps_every_value_whatever_type_its_columns_get(count, first_correlation):
    builder, numbers = StoreBuilder(), np.arange(count)
    for kind in (Kind.KERNEL, Kind.RUNTIME):
        for own in (numbers[:3], numbers[3:]):
            builder.add_intervals(
                kind=kind,
                name=map(str, own),
                lane=[Lane(0, number) for number in own.tolist()],
                start_ns=own,
                duration_ns=1,
                correlation=first_correlation + own,
            )
    store = builder.finish()
    columns, expected = store.intervals, numbers.tolist() * 2
    assert columns.kind.tolist() == [Kind.RUNTIME] * count + [Kind.KERNEL] * count
    assert [int(store.names[code]) for code in columns.name] == expected
    assert [store.lanes[code].tid for code in columns.lane] == expected
    assert [link - first_correlation for link in columns.link.tolist()] == expected


def test_two_threads_do_each_item_once():
    done = []
    threads.side_by_side(done.append, range(50_000), threads.FEWEST_EVENTS)
    assert sorted(done) == list(range(50_000))


def test_a_failure_on_the_second_thread_reaches_the_caller():
    caller, has_failed = threading.current_thread(), threading.Event()

    def work(_):
        if threading.current_thread() is caller:
            has_failed.wait()
        else:
            has_failed.set()
            raise MemoryError

    with pytest.raises(MemoryError):
        threads.side_by_side(work, range(2), threads.FEWEST_EVENTS)
