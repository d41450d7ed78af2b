"""Where and when an event is. A reader's workers import this, so it does without pydantic."""

from typing import NamedTuple

UNTIMED = -(2**62)
"""The start or duration of an event that was recorded without one."""

Identity = int | str


class Lane(NamedTuple):
    """A thread of a process, or a stream of a device."""

    pid: Identity
    """The process, or the device."""
    tid: Identity
    """The thread, or the stream."""
    process: Identity = ""
    """In a file of several processes, the one that it belongs to. Events are linked only within a process."""
