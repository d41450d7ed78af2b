"""Memory from synthetic allocator snapshots."""

import pytest
from hypothesis import given, settings, strategies as st
from memory_support import BACKWARD, FORWARD, MIB, OPTIMIZER, Snapshot, held, report_of, riddled, words
from support import notice, one, rows

from tracelens_builtin.memory.snapshot import contents

EARLIER, MODEL = "from before the recording", "forward (model.py:10)"


def test_the_history_is_replayed_from_the_state_at_the_dump():
    snapshot = Snapshot()
    snapshot.allocate(1000, [])
    snapshot.allocate(200, OPTIMIZER)
    freed_later = snapshot.allocate(30)
    snapshot.history.clear()  # as a ring buffer does
    activation = snapshot.allocate(4)
    snapshot.free(activation, BACKWARD)
    snapshot.free(freed_later, BACKWARD)
    report = report_of(snapshot)
    row = one(report, "memory")
    assert (row["start_bytes"], row["peak_bytes"], row["end_bytes"], row["basis"]) == (1230, 1234, 1200, "requested")
    assert (row["at_us"], row["pass"], row["reserved_bytes"]) == (0, "forward", 1 << 36)
    assert [(r["holder"], r["role"], r["bytes"], r["blocks"]) for r in rows(report, "memory_peak")] == [
        (EARLIER, "earlier", 1030, 2),
        ("main (train.py:30)", "optimizer state", 200, 1),
        (MODEL, "activations", 4, 1),
    ]
    assert not report.notices


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(1, 5000)), min_size=3, max_size=30), st.integers(0, 10))
def test_any_tail_of_a_history_gives_the_totals_of_a_plain_count(moves, lost):
    snapshot, totals, entries = Snapshot(), [0], [0]
    for slot, size in moves:
        address = slot * 8192
        snapshot.free(address) if address in snapshot.live else snapshot.allocate(size, address=address)
        totals.append(sum(size for size, _ in snapshot.live.values()))
        entries.append(len(snapshot.history))
    lost = min(lost, len(moves) - 2)
    del snapshot.history[: entries[lost]]
    report = report_of(snapshot)
    assert [row["allocated_bytes"] for row in rows(report, "memory_curve")] == totals[lost:]
    assert sum(held(report).values()) == max(totals[lost:])


def test_a_block_is_held_until_its_free_completes():
    snapshot = Snapshot()
    first = snapshot.allocate(100)
    snapshot.record("free_requested", first, 100)
    snapshot.free(snapshot.allocate(10))
    snapshot.record("annotate", 0, 0)
    dump = snapshot.dump()
    dump["segments"][0]["blocks"][0]["state"] = "active_pending_free"
    report = report_of(dump)
    assert (one(report, "memory")["peak_bytes"], one(report, "memory")["end_bytes"], report.notices) == (110, 100, [])


@pytest.mark.parametrize(("skipped", "peak"), [({"free_completed"}, 100), ({"free_completed", "free_requested"}, 110)])
def test_skipped_actions_are_made_up_for_or_warned_of(skipped, peak):
    snapshot = Snapshot()
    snapshot.free(snapshot.allocate(100))
    snapshot.allocate(10)
    snapshot.history = [entry for entry in snapshot.history if entry["action"] not in skipped]
    report = report_of(snapshot)
    assert one(report, "memory")["peak_bytes"] == peak
    assert ("ends at 110 B, but the dump holds 10 B" in (notice(report, "incomplete_history") or "")) == (peak == 110)


def test_reserved_memory_follows_the_segments():
    snapshot = Snapshot({0: 4 * MIB})
    snapshot.record("segment_alloc", 8 * MIB, 2 * MIB)
    snapshot.allocate(100)
    snapshot.record("segment_free", 8 * MIB, 2 * MIB)
    snapshot.record("segment_unmap", 4 * MIB, 1 * MIB)
    assert [row["reserved_bytes"] // MIB for row in rows(report_of(snapshot), "memory_curve")] == [5, 7, 7, 5, 4]


@pytest.mark.parametrize("entries", [0, 1])
def test_without_a_history_the_state_is_reported(tl, tmp_path, entries):
    snapshot = Snapshot({0: 4_000_000})
    snapshot.allocate(1_000_000, [])
    snapshot.allocate(2_000_000)
    snapshot.free(snapshot.allocate(500_000))
    snapshot.history = snapshot.history[len(snapshot.history) - entries :]
    report = report_of(snapshot)
    assert held(report) == {MODEL: 2_000_000, "no stack recorded": 1_000_000}
    assert (one(report, "memory")["start_bytes"], held(report, key="role")) == (None, {"unknown": 3_000_000})
    if entries:
        screen = words(tl("memory", snapshot.save(tmp_path / "s.pickle")))
        assert (
            "Memory at the dump is 3 MB on cuda:0. Reserved: 4 MB, 1 MB more than is allocated. Held at the dump"
            in screen
        )
        assert "torch.cuda.memory._record_memory_history(" in screen


def test_addresses_may_use_all_64_bits():
    snapshot = Snapshot({2**64 - 2 * MIB: MIB})
    snapshot.allocate(10, address=2**64 - 2 * MIB)
    snapshot.allocate(20, address=2**64 - 2 * MIB + 512)
    report = report_of(snapshot)
    assert (held(report), report.notices) == ({MODEL: 30}, [])


def test_the_limit_of_devices_is_itself_allowed(monkeypatch):
    monkeypatch.setattr(contents, "MAX_DEVICES", 1)
    assert held(report_of(riddled(1))) == {MODEL: 11 * MIB - 100}


def test_a_snapshot_of_an_older_pytorch_is_read():
    block = {"size": 1024, "state": "active_allocated", "history": [{"addr": 0, "real_size": 1000, "frames": FORWARD}]}
    segments = [{"device": 3, "address": 0, "total_size": 1536, "blocks": [block, {"size": 512, "state": "active"}]}]
    assert held(report_of(segments), device="cuda:3") == {MODEL: 1000, "no stack recorded": 512}
