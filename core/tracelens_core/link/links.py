"""All that linking derives from a store. No plugin has a say in it, so a large trace's links are cached too."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracelens_core.link.backward import link_backward
from tracelens_core.link.launches import Calls
from tracelens_core.link.nesting import Ids, host_parents
from tracelens_core.read.cache import cached_arrays
from tracelens_core.schema.kinds import Kind
from tracelens_core.store.store import Store
from tracelens_core.threads import beside

VERSION = 1
"""Raise it whenever the same store would get other links."""


class Links(NamedTuple):
    parent: NDArray[np.int32]
    """Of each event. A GPU event's is its launch."""
    wait_calls: Ids
    """For each record of a wait, the call that asked for it."""
    bare_launches: Ids
    backward_nodes: Ids
    forward_ops: Ids


def find_links(store: Store, of_kind: Callable[[Kind], Ids], gpu: Ids) -> Links:
    return Links._make(cached_arrays(_inputs(store), len(store.intervals), lambda: _link(store, of_kind, gpu)))


def _inputs(store: Store) -> Iterator[bytes | memoryview]:
    """All that the links depend on. It is worked out only for a trace that is cached."""
    yield repr(("links", VERSION, store.names, store.lanes)).encode()
    for column in vars(store.intervals).values():
        yield column.data


def _link(store: Store, of_kind: Callable[[Kind], Ids], gpu: Ids) -> Links:
    ops, annotations = of_kind(Kind.OP), of_kind(Kind.ANNOTATION)
    await_parents = beside(lambda: host_parents(store.intervals, ops, annotations), len(store.intervals))
    calls = Calls(store, of_kind(Kind.RUNTIME))
    launches, wait_calls = np.split(calls.behind(np.append(gpu, of_kind(Kind.SYNC))), [len(gpu)])
    bare_launches, backward = calls.bare(launches), link_backward(store, ops)
    parent = await_parents()
    parent[gpu] = launches
    return Links(parent, wait_calls, bare_launches, backward.nodes, backward.forward_ops)
