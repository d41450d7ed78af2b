"""The host's threads: Python's frames, the user's ranges, and the waits for the GPU.

XLA records no call that waits, and launches from threads of its own while Python's thread stands by. The simulation
needs one thread that launches and waits, so those launches are put on Python's.
"""

from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tracelens_core import Coded, Kind, Lane, StoreBuilder
from tracelens_jax import names, scopes
from tracelens_jax.profile import Profile
from tracelens_jax.xplane import MISSING

PID = "host"

_MIN_WAIT_NS = 30_000
_MAX_WAKE_UP_NS = 250_000
"""From the end of the GPU's work until the thread that waited for it goes on."""


class Threads:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        host = profile.host
        self._is_frame = profile.passing(host["name"], lambda name: name.startswith("$"))
        self._is_step = (host["step_num"] != MISSING).to_numpy()
        self._is_dispatch = profile.passing(host["name"], names.DISPATCH.match)
        self._is_call = (host["correlation_id"] != MISSING).to_numpy()
        self.python = host.loc[self._is_frame | self._is_step | self._is_dispatch, "thread"].unique()
        """The threads that run Python."""
        clues = (self._is_dispatch, self._is_step, self._is_frame, self._is_call)
        self.main = next((int(host.loc[clue, "thread"].mode()[0]) for clue in clues if clue.any()), 0)

    def on_python(self, threads: pd.Series) -> pd.Series:
        return threads.where(threads.isin(self.python), self.main)

    @cached_property
    def dispatches(self) -> pd.DataFrame:
        """The main thread's calls of jitted functions, in time order. Each is recorded twice, one inside the other."""
        host = self._profile.host
        return _outermost(host[self._is_dispatch & (host["thread"] == self.main)])

    def executions(self, thread: int) -> NDArray[np.int64]:
        """The moments at which a thread began to run a program, in order."""
        own = self._executions.loc[self._executions["thread"] == thread, "start"]
        return np.sort(own if len(own) else self.dispatches["start"])

    def add_to(self, builder: StoreBuilder, process: int | str) -> None:
        """The frames and ranges, which are the same for each of a process's devices."""
        events, coded_names, details = self._shown
        builder.add_intervals(
            kind=events["kind"],
            name=coded_names,
            lane=lanes(events["thread"], process),
            start_ns=events["start"],
            duration_ns=events["end"] - events["start"],
            details=details,
        )

    def add_waits(self, builder: StoreBuilder, process: int | str, launch_starts: pd.Series) -> None:
        """Another thread may launch during a wait, as for the copy of the value waited for. The longest part counts."""
        waits = self._waits
        moments = np.sort(launch_starts)
        firsts, stops = (np.searchsorted(moments, waits[edge]) for edge in ("start", "end"))
        starts, ends = waits["start"].to_numpy(copy=True), waits["end"].to_numpy(copy=True)
        for row in np.flatnonzero(firsts < stops):
            edges = np.concatenate([[starts[row]], moments[firsts[row] : stops[row]], [ends[row]]])
            longest = np.diff(edges).argmax()
            starts[row] = edges[longest] + 1
            ends[row] = edges[longest + 1]
        builder.add_intervals(
            kind=Kind.RUNTIME,
            name=waits["name"],
            lane=lanes(self.on_python(waits["thread"]), process),
            start_ns=starts,
            duration_ns=ends - starts,
            kept=ends > starts,
        )

    @cached_property
    def _executions(self) -> pd.DataFrame:
        host = self._profile.host
        return host[self._profile.passing(host["name"], names.EXECUTION.match)]

    @cached_property
    def _shown(self) -> tuple[pd.DataFrame, Coded, Coded]:
        """XLA's own ranges are left out: they would pass for places in the user's code."""
        profile = self._profile
        host = profile.host
        is_outside_xla = host["thread"].isin(self.python) & ~_inside(host, self.dispatches, self.main)
        is_users = is_outside_xla & ~self._is_call & ~profile.passing(host["name"], names.RUNTIME_RANGE.match)
        is_instruction = host["name"].isin(profile.work["hlo_op"].unique()) | (host.get("hlo_op", MISSING) != MISSING)
        is_shown = self._is_frame | self._is_step | profile.passing(host["name"], names.COMPILING.match)
        is_shown |= (is_users & ~is_instruction & (host["end"] > host["start"])) | host.index.isin(
            self.dispatches.index
        )
        events = host.assign(kind=np.where(self._is_frame, Kind.FRAME, Kind.ANNOTATION))[is_shown]

        files = {file for module in profile.programs.modules for file in scopes.users_files(module)}
        name_codes, recorded = pd.factorize(events["name"])
        spelt = [names.frame_name(name, files) if name[:1] == "$" else name for name in map(profile.text, recorded)]
        step_codes, steps = pd.factorize(events["step_num"])
        details = [{} if step == MISSING else {"step": step} for step in steps.tolist()]
        return events, Coded(name_codes, spelt), Coded(step_codes, details)

    @cached_property
    def _waits(self) -> pd.DataFrame:
        profile = self._profile
        named = profile.host[profile.passing(profile.host["name"], names.WAIT.match)]
        named = named.assign(name=[_wait_name(profile.text(number)) for number in named["name"]])
        # Every run of a program passes the semaphore, which holds the host only when it is far ahead.
        named = named[(named["name"] != names.RUN_AHEAD) | (named["end"] - named["start"] > _MIN_WAIT_NS)]
        # A silence inside a recorded wait is part of it.
        waits = pd.concat([named, self._silent_waits().assign(name=names.BLOCK, thread=self.main)], ignore_index=True)
        return _outermost(waits[["name", "thread", "start", "end"]])

    def _silent_waits(self) -> pd.DataFrame:
        """`x.block_until_ready()` leaves no event. It shows as a silence that ends just after the GPU's work does."""
        profile = self._profile
        host = profile.host
        is_heard = (host["thread"] == self.main) | self._is_call
        edges = np.sort(np.concatenate([host.loc[is_heard, "start"], host.loc[is_heard, "end"]]), kind="stable")
        is_long = np.diff(edges) > _MIN_WAIT_NS
        silences = pd.DataFrame({"start": edges[:-1][is_long], "end": edges[1:][is_long]})

        work = profile.work[["launch_start", "end"]].sort_values("launch_start", kind="stable")
        launched = np.searchsorted(work["launch_start"], silences["end"])
        all_done = np.append(0, np.maximum.accumulate(work["end"]))[launched]
        was_busy = all_done - silences["start"] > _MIN_WAIT_NS
        ends_with_it = (silences["end"] - all_done).between(0, _MAX_WAKE_UP_NS)
        silences = silences[was_busy & ends_with_it]
        is_builtin = self._is_frame & ~profile.passing(host["name"], lambda name: ".py:" in name)
        explaining = host["start"][(self._is_call | is_builtin) & host["start"].isin(silences["start"])]
        is_explained = silences["start"].isin(explaining)
        return pd.DataFrame(silences[~is_explained])


def lanes(threads: pd.Series, process: int | str) -> Coded:
    codes, distinct = pd.factorize(threads)
    return Coded(codes, [Lane(PID, thread, process) for thread in distinct.tolist()])


def _wait_name(recorded: str) -> str:
    if recorded == names.RUN_AHEAD:
        return recorded
    return names.BLOCK if "ready" in recorded.lower() else names.READ_VALUE


def _outermost(events: pd.DataFrame) -> pd.DataFrame:
    """In time order."""
    events = events.sort_values(["start", "end"], ascending=[True, False])
    return events[events["end"] > events["end"].cummax().shift(fill_value=0)]


def _inside(events: pd.DataFrame, outer: pd.DataFrame, thread: int) -> NDArray[np.bool_]:
    """Whether each event begins within one of a thread's `outer` ranges, which are in time order."""
    latest = np.searchsorted(outer["start"], events["start"], side="right") - 1
    return np.asarray((events["thread"] == thread) & (events["start"] < np.append(outer["end"], 0)[latest]))
