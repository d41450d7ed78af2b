"""What the benchmarks share: a long trace from a short one, and the cost of a command."""

import gzip
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil
from xopen import xopen

TL = [sys.executable, "-m", "tracelens_core"]
_COUNTER = re.compile(rb'("ts"|"(?:id|correlation|External id|Sequence number)"|"ProfilerStep#)(: ?|)([1-9]\d*)')
_ID_SPACING = 10**8
_SAMPLE_SECONDS = 0.25


class Measured(NamedTuple):
    seconds: float
    largest_mb: float
    """The peak resident memory of its largest process."""
    total_mb: float
    """The peak of all its processes together, sampled. Pages that they share count for each."""


def measure(*command: object) -> Measured:
    began, total = time.perf_counter(), 0
    process = psutil.Popen([str(part) for part in command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    sampled = began
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        time.sleep(0.02)
        if time.perf_counter() - sampled > _SAMPLE_SECONDS:
            sampled, total = time.perf_counter(), max(total, _resident_bytes(process))
    if ended[1]:
        raise SystemExit(f"failed with status {os.waitstatus_to_exitcode(ended[1])}: {command}")
    largest = ended[2].ru_maxrss * 1024
    return Measured(time.perf_counter() - began, largest / 1e6, max(total, largest) / 1e6)


def _resident_bytes(process: psutil.Process) -> int:
    try:
        family = process.children(recursive=True)
        return sum(member.memory_info().rss for member in [process, *family]) if family else 0
    except psutil.Error:
        return 0


def repeat_trace(source: Path, megabytes: float, target: Path, rank: int | None = None) -> float:
    """Writes a trace's events again and again, each time later and with new ids. Returns the megabytes of text."""
    with xopen(source, "rb") as file:
        text = file.read()
    intervals = [event for event in json.loads(text)["traceEvents"] if event.get("ph") == "X"]
    length = int(max(event["ts"] + event["dur"] for event in intervals) - min(event["ts"] for event in intervals))
    first = text.index(b"[", text.index(b'"traceEvents"')) + 1
    last = first - 2 + json.JSONDecoder().raw_decode(text[first - 1 :].decode("latin-1"))[1]
    head, body = text[:first], text[first:last].rstrip()
    if rank is not None:
        head = re.sub(rb'"rank": ?\d+', b'"rank": %d' % rank, head)

    counters = _COUNTER.findall(body)
    template = _COUNTER.sub(rb"\1\2%d", body.replace(b"%", b"%%"))
    spacing = {b'"ts"': length + 1000, b'"ProfilerStep#': 1000}
    series = [(int(value), spacing.get(key, _ID_SPACING)) for key, _, value in counters]
    copies = max(1, round(megabytes * 1e6 / len(body)))
    with gzip.open(target, "wb", compresslevel=3) as file:
        for copy in range(copies):
            file.write((b"," if copy else head) + template % tuple(value + copy * step for value, step in series))
        file.write(text[last:])
        return file.tell() / 1e6
