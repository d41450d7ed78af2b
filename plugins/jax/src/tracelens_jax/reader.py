"""From a profile to a store, in which each device that ran a program is a process, and so a rank."""

from importlib.metadata import version

import numpy as np
import pandas as pd
from google.protobuf.message import DecodeError

from tracelens_core import Hints, Kind, Lane, Notice, Recording, Source, Store, StoreBuilder, TraceError
from tracelens_jax import PROFILER, gpu
from tracelens_jax.allocations import add_allocations
from tracelens_jax.calls import add_cpu, program_name
from tracelens_jax.profile import Profile, parse
from tracelens_jax.steps import HOW_TO_GET_STEPS, INFERRED, Recurring, recurring_steps
from tracelens_jax.threads import PID, Threads
from tracelens_jax.xplane import MISSING

MAX_LOCAL_DEVICES = 256
"""Each gets its own copy of Python's thread."""

_HINTS = Hints(
    gpu_events="JAX ran on the CPU, or its profiler could not trace the GPU.",
    shapes="The profile lacks their HLO modules; record with enable_hlo_proto on, as it is by default.",
    dtypes="",
    steps=HOW_TO_GET_STEPS,
    graphs="Record once with XLA_FLAGS=--xla_gpu_enable_command_buffer= to get them.",
)
_MAX_COMPLAINT_LENGTH = 200


def read(source: Source) -> Store:
    def read_anew() -> Store:
        try:
            return _store_of(parse(source))
        except (DecodeError, LookupError, ValueError, ArithmeticError, RecursionError) as error:
            raise TraceError("it is an XPlane profile that is damaged or cut off; copy it again") from error

    return source.cached(f"jax {version('tracelens-plugin-jax')}", read_anew)


def _store_of(profile: Profile) -> Store:
    builder = StoreBuilder()
    threads = Threads(profile)
    is_on_gpu = not profile.work.empty
    events = _gpu_work(profile) if is_on_gpu else _cpu_work(profile)
    if events.empty:
        raise TraceError(
            "it is an XPlane profile in which XLA ran nothing; "
            "call block_until_ready() on the results before the trace stops"
        )
    processes = np.unique(events["process"]).tolist()
    if len(processes) > MAX_LOCAL_DEVICES:
        raise TraceError(f"it has more than the limit of {MAX_LOCAL_DEVICES} devices for one host")
    for program in events[["hlo_module", "program_id"]].drop_duplicates().to_numpy().tolist():
        profile.programs.module(program_name(profile, *program))  # the widest of them tells the ranks
    ranks = _ranks(profile, events)

    has_marked_steps = (profile.host["step_num"] != MISSING).any()
    dispatches = threads.dispatches if is_on_gpu else threads.dispatches[:0]  # a CPU runs after the call has returned
    for process in processes:
        own = events[events["process"] == process]
        if is_on_gpu:
            calls = gpu.add_device(builder, profile, threads, own, process, ranks.get(process))
            launches = _launches(profile, process)
            gpu.add_launches(builder, profile, threads, launches, process)
            threads.add_waits(builder, process, launches["start"])
        else:
            calls = add_cpu(builder, profile, own, process, ranks.get(process))
        threads.add_to(builder, process)
        if not has_marked_steps:
            steps = recurring_steps(calls, dispatches, profile.allocations["start"])
            _add_recurring_steps(builder, profile, steps, process)

    add_allocations(builder, profile, threads, processes)
    world_size = len(profile.programs.ranks)
    recording = Recording(
        rank=ranks.get(processes[0]) if len(processes) == 1 < world_size else None,
        ranks={str(process): rank for process, rank in ranks.items()},
        world_size=world_size if world_size > 1 else None,
        # Older releases count from 1970 already.
        base_time_ns=profile.start_ns if events["start"].min() < profile.start_ns else 0,
        devices=profile.devices,
        hints=_HINTS,
        metadata={"profiler": PROFILER},
    )
    complaints = [f"The profiler says: {text[:_MAX_COMPLAINT_LENGTH]}" for text in profile.complaints[:1]]
    notices = [Notice(code="profiler_warning", message=message, severity="warning") for message in complaints]
    return builder.finish(recording, notices)


def _gpu_work(profile: Profile) -> pd.DataFrame:
    """With each event's `process`. A device that only copies is no rank, and goes with the first that computes."""
    gpu.link_launches(profile)
    work = profile.work
    computing = work.loc[(work["kind"] == Kind.KERNEL) & (work["hlo_op"] != MISSING), "device"].unique()
    work["process"] = work["device"].where(work["device"].isin(computing), min(computing, default=0))
    return work


def _cpu_work(profile: Profile) -> pd.DataFrame:
    calls = profile.host[profile.host["hlo_op"] != MISSING]
    return calls.assign(process=calls["device_ordinal"].clip(0))


def _launches(profile: Profile, process: int) -> pd.DataFrame:
    """The first process also gets the calls that have no GPU event."""
    work = profile.work
    calls = profile.host[profile.host["correlation_id"] != MISSING]
    if process == work["process"].min():
        return calls[~calls["correlation_id"].isin(work.loc[work["process"] != process, "correlation_id"])]
    return calls[calls["correlation_id"].isin(work.loc[work["process"] == process, "correlation_id"])]


def _ranks(profile: Profile, events: pd.DataFrame) -> dict[int, int]:
    """Each process's rank among the devices of all hosts, where the profile shows that."""
    of_devices = profile.programs.ranks
    processes = np.unique(events["process"]).tolist()
    if len(processes) == len(of_devices):
        return {process: rank for rank, process in enumerate(processes)}
    # Newer releases note the global id on the thread that runs a device's part of a program.
    noted = profile.host.loc[profile.host["global_device_id"] != MISSING, ["thread", "global_device_id"]]
    running = events.loc[events["hlo_op"] != MISSING, ["thread", "process"]].drop_duplicates()
    pairs = running.merge(noted.drop_duplicates())[["process", "global_device_id"]].drop_duplicates()
    is_one_to_one = len(pairs) == len(processes) == pairs["process"].nunique() == pairs["global_device_id"].nunique()
    if not is_one_to_one or not pairs["global_device_id"].isin(list(of_devices)).all():
        return {}
    return {process: of_devices[device] for process, device in pairs.to_numpy().tolist()}


def _add_recurring_steps(builder: StoreBuilder, profile: Profile, steps: Recurring | None, process: int) -> None:
    if steps is not None:
        builder.add_intervals(
            kind=Kind.ANNOTATION,
            name=profile.text(steps.module),
            lane=Lane(PID, INFERRED, process),
            start_ns=steps.starts,
            duration_ns=steps.ends - steps.starts,
            details=[{"step": number} for number in range(len(steps.starts))],
        )
