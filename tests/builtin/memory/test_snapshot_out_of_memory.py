"""Running out of memory, in synthetic snapshots."""

import pytest
from memory_support import BACKWARD, FORWARD, MIB, Snapshot, held, report_of, riddled
from support import notice, one

from tracelens_builtin.memory.tables import job_tables
from tracelens_core import Job, Report, memory

EARLIER, MODEL = "from before the recording", "forward (model.py:10)"


@pytest.mark.parametrize(("mib", "is_fragmented"), [(4, False), (5, True), (9, True), (10, False)])
def test_fragmentation_is_a_request_that_the_free_blocks_would_hold_only_together(mib, is_fragmented):
    report = report_of(riddled(mib * MIB))
    row = one(report, "memory_oom")
    assert (row["cached_bytes"], row["largest_cached_bytes"], row["is_fragmented"]) == (9 * MIB, 4 * MIB, is_fragmented)
    assert (row["request_bytes"], row["requester"], row["device_free_bytes"]) == (
        mib * MIB,
        "main (train.py:30)",
        12345,
    )
    assert ("fragment" in notice(report, "out_of_memory")) == is_fragmented


def test_fragmentation_is_judged_at_the_error_and_not_at_the_dump():
    snapshot = riddled(5 * MIB)
    for address in list(snapshot.live):
        snapshot.free(address)
    snapshot.record("segment_free", 0, 20 * MIB)
    snapshot.record("segment_alloc", 10 * MIB, 50 * MIB)
    snapshot.segments = {10 * MIB: 50 * MIB}
    row = one(report_of(snapshot), "memory_oom")
    assert (row["reserved_bytes"], row["cached_bytes"], row["largest_cached_bytes"]) == (20 * MIB, 9 * MIB, 4 * MIB)


@pytest.mark.parametrize(("is_expandable", "largest"), [(False, 3), (True, 4)])
def test_a_free_block_ends_with_its_segment_unless_that_is_expandable(is_expandable, largest):
    snapshot = riddled(5 * MIB, {0: 10 * MIB, 10 * MIB: 10 * MIB})
    snapshot.is_expandable = is_expandable
    report = report_of(snapshot)
    assert one(report, "memory_oom")["largest_cached_bytes"] == largest * MIB
    assert ("expandable_segments:True" in notice(report, "out_of_memory")) == (not is_expandable)


@pytest.mark.parametrize(("mib", "is_fragmented"), [(5, True), (10, False)])
@pytest.mark.parametrize("is_returned", [False, True])
@pytest.mark.parametrize(
    ("owner", "column", "named"),
    [
        ({"pool_id": (0, 1)}, "other_pool_bytes", "the private pool (0, 1)"),
        ({"stream": 7}, "other_stream_bytes", "other streams"),
    ],
)
def test_the_free_memory_of_others_neither_is_nor_hides_fragmentation(
    mib, is_fragmented, is_returned, owner, column, named
):
    dump = riddled(mib * MIB, {0: 20 * MIB, 20 * MIB: 8 * MIB}).dump()
    dump["segments"][1] |= {"segment_pool_id": owner.get("pool_id", (0, 0)), "stream": owner.get("stream", 0)}
    if is_returned:
        del dump["segments"][1]
        dump["device_traces"][0].append({"action": "segment_free", "addr": 20 * MIB, "size": 8 * MIB} | owner)
    report = report_of(dump)
    row = one(report, "memory_oom")
    assert (row["cached_bytes"], row[column], row["is_fragmented"]) == (9 * MIB, 8 * MIB, is_fragmented)
    assert named in notice(report, "out_of_memory")


@pytest.mark.parametrize("completes", [False, True])
def test_the_screen_leads_with_the_request_and_where_the_card_went(completes):
    snapshot = Snapshot({0: 10**7})
    awaiting, unwound = snapshot.allocate(2_000_000), snapshot.allocate(7_000_000)
    snapshot.record("free_requested", awaiting, 2_000_000, FORWARD)
    snapshot.refuse(3_000_000, device_free=1_000_000)
    if completes:
        snapshot.record("free_completed", awaiting, snapshot.live.pop(awaiting)[0], FORWARD)
        snapshot.free(unwound)
    dump = snapshot.dump()
    if not completes:
        dump["segments"][0]["blocks"][0]["state"] = "active_pending_free"
    messages = [own.message for own in memory(report_of(dump), capacity_bytes=15_000_000).notices]
    assert (
        "asked for 3 MB. Free on the device: 1 MB. Held outside PyTorch: 4 MB. Only awaiting another stream: 2 MB."
    ) in messages[0]
    assert " ".join(messages).lower().count("reserved") == 1 and "missing" not in " ".join(messages)


@pytest.mark.parametrize(("unwinds", "weights_role"), [(True, "kept across steps"), (False, "kept to the end")])
def test_what_the_failed_step_made_are_activations(unwinds, weights_role):
    snapshot = Snapshot()
    weights = snapshot.allocate(100)
    snapshot.free(snapshot.allocate(1, BACKWARD), BACKWARD)
    saved = snapshot.allocate(800)
    snapshot.refuse(500)
    for address in (saved, weights) if unwinds else ():
        snapshot.free(address)
    assert held(report_of(snapshot), key="role") == {weights_role: 100, "activations": 800}


def test_every_rank_that_ran_out_is_named():
    report = report_of(riddled(5 * MIB))
    job = Report(report.subject)
    for table in job_tables(Job(dict.fromkeys(range(10), report))):
        job.add(table)
    said = " ".join(own.message for own in memory(job).notices if own.code == "out_of_memory").lower()
    assert all(f"rank {rank}" in said for rank in range(10))


def test_the_unsplit_rest_of_a_block_is_not_free():
    dump = riddled(5 * MIB).dump()
    first, gap = dump["segments"][0]["blocks"][:2]
    first["size"], gap["size"] = 5 * MIB, 2 * MIB
    assert one(report_of(dump), "memory_oom")["cached_bytes"] == 8 * MIB


@pytest.mark.parametrize("recorded", [0, None])
def test_the_devices_free_memory_may_be_nothing_or_unknown(recorded):
    dump = riddled(5 * MIB).dump()
    del (error := dump["device_traces"][0][-1])["device_free"]
    error |= {} if recorded is None else {"device_free": recorded}
    assert one(report_of(dump), "memory_oom")["device_free_bytes"] == recorded
