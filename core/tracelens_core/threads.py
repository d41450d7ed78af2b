"""Work on a second thread. numpy lets go of the interpreter's lock, so two threads on large arrays use two cores."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

FEWEST_EVENTS = 200_000
"""In a smaller trace the time goes to Python itself, which a second thread only slows."""


def beside(work: Callable[[], T], events: int) -> Callable[[], T]:
    """Begins work on a trace of so many events, and returns a function that waits for it. It must call no plugin."""
    if events < FEWEST_EVENTS:
        result = work()
        return lambda: result
    helper = ThreadPoolExecutor(1)
    future = helper.submit(work)
    helper.shutdown(wait=False)
    return future.result


def side_by_side(work: Callable[[T], None], items: Iterable[T], events: int) -> None:
    """Does the work for each item, on whichever of this thread and a second one is free."""
    waiting = iter(list(items))

    def take_turns() -> None:
        for item in waiting:
            work(item)

    await_helper = beside(take_turns, events)
    take_turns()
    await_helper()
