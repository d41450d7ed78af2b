"""Settings of the whole process that suit an analysis. Only the command makes them, since a library must not."""

import ctypes
import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_GLIBC_MALLOC = {
    _M_ARENA_MAX: 1,  # or each thread gets a heap of its own, and cannot use what the others have freed
    _M_MMAP_THRESHOLD: 15 << 20,  # larger arrays would leave holes in the heap
    _M_TRIM_THRESHOLD: 100 << 20,  # less would be given back only to be asked for again
}


def tune_process() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # no matrix is multiplied here, and idle threads spin
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # to find them, it reads every installed package
    gc.set_threshold(500_000)  # imports and decoding make many objects, and hardly any cycles
    sys.setswitchinterval(0.0001)  # a thread that is back from numpy would wait 5 ms for one that runs Python
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, value in _GLIBC_MALLOC.items():
            mallopt(option, value)
