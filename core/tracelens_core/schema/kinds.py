"""The kinds of event. A reader's workers import this, so it does without pydantic."""

from enum import IntEnum


class Kind(IntEnum):
    """What an event is. Host kinds run from the outermost to the innermost."""

    ANNOTATION = 0
    MODULE = 1
    FRAME = 2
    OP = 3
    RUNTIME = 4
    """A CUDA, HIP or XPU API call, whether or not it launches anything."""
    SYNC = 5
    """A record of a wait. It lies on a GPU row but is not work."""
    KERNEL = 6
    MEMCPY = 7
    MEMSET = 8

    @property
    def is_gpu(self) -> bool:
        return self >= Kind.KERNEL
