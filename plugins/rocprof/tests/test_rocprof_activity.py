"""What becomes of kernels, copies, calls and ranges, in every format."""

from tracelens_core import Kind, Source, Span, load, load_analysis, memory
from tracelens_rocprof import read_trace

RCCL_KERNEL = "ncclDevKernel_Generic_1(ncclDevKernelArgsStorage<4096ul>)"
GPU_KINDS = (Kind.KERNEL, Kind.MEMCPY, Kind.MEMSET)


def test_a_kernel_has_its_launch_range_device_and_grid_in_blocks(process, write):
    with process.range("forward"):
        process.call("__hipPushCallConfiguration", "HIP_COMPILER_API_EXT")
        process.kernel("Cijk_Ailk_Bljk_BBS_BH.kd", us=70)
    analysis = load_analysis(write(process))
    tree = analysis.tree
    (kernel,) = tree.find(kind=Kind.KERNEL)
    assert (kernel.name, kernel.duration_ns, kernel.pid, kernel.tid) == ("Cijk_Ailk_Bljk_BBS_BH", 70_000, 0, 1)
    assert [event.name for event in tree.ancestors(kernel)] == ["hipLaunchKernel", "forward"]
    assert tree.details(kernel) == {"grid": [4, 2, 1], "block": [256, 1, 1]}  # 1,000 threads fill four blocks
    assert len(tree.ids(kind=Kind.RUNTIME)) == 1
    assert analysis.gpu.name == "MI300X"


def test_copies_are_named_by_direction_and_blit_kernels_are_copies(process, write):
    process.copy("HOST_TO_DEVICE", 10, source=0, destination=2)
    process.copy("DEVICE_TO_HOST", 11, source=2, destination=0)
    process.copy("DEVICE_TO_DEVICE", 12, source=2, destination=2)
    process.copy("DEVICE_TO_DEVICE", 13, source=3, destination=2)
    process.kernel("__amd_rocclr_copyBuffer", us=14)
    process.kernel("__amd_rocclr_fillBufferAligned", us=15)
    tree = load(path := write(process))
    events = list(tree.find(kind=GPU_KINDS))
    assert [(event.kind, event.name, event.duration_ns // 1000) for event in events] == [
        (Kind.MEMCPY, "Memcpy HtoD (Host -> Device)", 10),
        (Kind.MEMCPY, "Memcpy DtoH (Device -> Host)", 11),
        (Kind.MEMCPY, "Memcpy DtoD (Device -> Device)", 12),
        (Kind.MEMCPY, "Memcpy PtoP (Device -> Device)", 13),
        (Kind.MEMCPY, "__amd_rocclr_copyBuffer", 14),
        (Kind.MEMSET, "__amd_rocclr_fillBufferAligned", 15),
    ]
    assert {event.pid for event in events} == {0}
    assert tree.launch(events[0]).name == "hipMemcpyAsync"
    assert tree.details(events[0]) == ({} if path.suffix == ".csv" else {"bytes": 4096})


def test_a_kernel_with_an_hsa_calls_correlation_belongs_to_the_hip_call_around_that(process, write):
    with process.inside("hipModuleLaunchKernel"):
        doorbell = process.call("hsa_signal_store_screlease", "HSA_CORE_API")
    process.kernel("a_kernel", us=5, correlation=doorbell)
    tree = load(write(process))
    assert tree.launch(next(tree.find(kind=Kind.KERNEL))).name == "hipModuleLaunchKernel"


def test_rccls_calls_name_its_kernels(process, write):
    with process.inside("ncclAllGather", "RCCL_API"):
        process.kernel(RCCL_KERNEL, us=5)
    for grouped in (["ncclReduceScatter"] * 2, ["ncclSend", "ncclRecv"], ["ncclAllReduce", "ncclBroadcast"]):
        for function in ["ncclGroupStart", *grouped]:
            process.call(function, "RCCL_API")
        with process.inside("ncclGroupEnd", "RCCL_API"):
            process.kernel(RCCL_KERNEL, us=5)
    process.kernel(RCCL_KERNEL, us=5)
    names = load_analysis(write(process)).collectives["name"].tolist()
    assert names == ["all_gather", "reduce_scatter", "send_recv", "unknown", "unknown"]


def test_queues_overlap_where_no_stream_is_recorded(process, writers, tmp_path):
    process.kernel("long", us=5000, stream=0, queue=1)
    process.kernel("short", us=10, stream=0, queue=2)
    tree = load(writers["csv"](tmp_path, process))
    assert [(kernel.name, kernel.tid) for kernel in tree.find(kind=Kind.KERNEL)] == [("long", 0), ("short", "queue 2")]


def test_pytorchs_ranges_are_ops_without_their_numbers(process, writers, tmp_path):
    with process.range("aten::mm, seq = 3, op_id = 17"):
        process.kernel("a_kernel", us=5)
    tree = load(writers["json"](tmp_path, process))
    assert tree.op(next(tree.find(kind=Kind.KERNEL))).name == "aten::mm"


def test_a_pause_is_no_part_of_the_run(process, writers, tmp_path):
    process.kernel("before", us=100)
    process.synchronize()
    process.call("roctxProfilerPause", "MARKER_CONTROL_API")
    paused_ns = process.now * 1000
    process.now += 50_000
    process.call("roctxProfilerResume", "MARKER_CONTROL_API")
    process.kernel("after", us=100)
    analysis = load_analysis(writers["rocpd"](tmp_path, process))
    assert analysis.tree.recording.pauses == (Span(paused_ns, paused_ns + 50_000_000),)
    assert analysis.run.ns == (100 + 1 + 2 + 2 + 2 + 100) * 1000


def test_a_files_processes_are_ranks_with_their_own_launches(new_process, write):
    processes = [new_process(pid=100, agent=2), new_process(pid=200, agent=3)]
    for own in processes:
        own.kernel("a_kernel", us=own.pid)
    store = read_trace(Source(write(*processes)))
    ranks = [store.of_process(process).intervals for process in store.workers()]
    assert [own.duration.tolist() for own in ranks] == [[2_000, 100_000], [2_000, 200_000]]
    assert [store.lanes[own.lane[-1]].pid for own in ranks] == [0, 1]


def test_steps_are_the_outer_ranges_that_are_named_so(process, writers, tmp_path):
    for number in (7, 8, 9):
        with process.range(f"Batch {number}"):
            process.kernel("forward", us=100)
            with process.range("step"):
                process.kernel("update", us=10)
            process.synchronize()
    assert [step.number for step in load_analysis(writers["csv"](tmp_path, process)).steps] == [7, 8, 9]


def test_memory_is_what_the_runtime_holds_on_each_gpu(process, write):
    high = 0x7F00_0000_0000
    process.allocate(high - 64, 0)  # from before the recording, so its size is not known
    with process.range("weights"):
        process.allocate(high, 300)
    process.allocate(high + 512, 9000, agent=0)  # on the host
    with process.range("step"):
        process.allocate(high + 1024, 500)
        process.kernel("k", 10)
        process.allocate(high + 1024, 0)
        process.allocate(high + 1024, 0)
        process.allocate(high + 1024, 200, agent=3)
    process.allocate(high + 512, 0)
    tables = memory(write(process)).tables
    levels = tables["memory"][["device", "peak_bytes", "end_bytes"]].to_numpy().tolist()
    assert levels == [["hip:0", 800, 300], ["hip:1", 200, 200]]
    holders = tables["memory_peak"].query("device == 'hip:0'").set_index("holder")["bytes"].to_dict()
    assert holders == {'blocks in "step"': 500, 'blocks in "weights"': 300}
