"""Verdicts on simulated jobs of 8-GPU nodes, and on snapshots as they reach us. No root needed."""

import os
import random

import pytest
from cluster import GPUS, Cluster, line
from tool import ROOT, records, run

ALGORITHMS = ["Ring", "Tree", "NVLSTree"]
SEEDS = range(int(os.environ.get("NCCLBPF_SEEDS", 4)))


def diagnose(text, status=3):
    verdict, *_ = records(run("diagnose", "-j", "-", input=text, status=status).stdout)
    return verdict


def gpus(parties):
    return sorted(party["pid"] - 1000 for party in parties if party["pid"])


def assert_names(verdict, kind, gpu):
    assert (verdict["verdict"], gpus(verdict["culprits"])) == (kind, [gpu]), verdict
    (culprit,) = verdict["culprits"]
    assert (culprit["host"], culprit["gpu"], culprit["job_rank"]) == (f"n{gpu // 8}", gpu % 8, gpu)


def assert_narrows(verdict, kind, gpu):
    """Names the GPU, or else its host alone, with the GPU among that host's candidates."""
    assert verdict["verdict"] == kind, verdict
    (culprit,) = verdict["culprits"]
    assert culprit["host"] == f"n{gpu // GPUS}", verdict
    named = gpus(verdict["culprits"]) or gpus(verdict["candidates"])
    assert gpu in named and {each // GPUS for each in named} == {gpu // GPUS}, verdict


def draw(seed, **options):
    chance = random.Random(seed)
    options = {
        "nodes": chance.choice([2, 3, 5]),
        "channels": chance.choice([1, 2, 8]),
        "pxn": chance.random() < 0.5,
        "protocol": chance.choice(["Simple", "LL128", "LL"]),
        "early_receives": chance.random() < 0.5,
    } | options
    job = Cluster(**options)
    return job, chance.randrange(job.size), chance


def text_of(job, change=lambda node, record: record):
    changed = (change(node, record) for node, record in job.records())
    return "".join(line(record) for record in changed if record)


def hung_ring():
    job = Cluster(nodes=4)
    job.all_reduce(job.world)
    job.quits(13)
    job.all_reduce(job.world)
    return job


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("fault", ["quits", "stall"])
@pytest.mark.parametrize("release_0_1", [False, True])
def test_one_rank_holds_up_a_collective(seed, algorithm, fault, release_0_1):
    job, gpu, chance = draw(seed, release_0_1=release_0_1)
    job.all_reduce(job.world, algorithm)
    getattr(job, fault)(gpu)
    for _ in range(chance.randint(1, 3)):
        job.all_reduce(job.world, algorithm, loops=chance.choice([1, 4]))
    verdict = diagnose(job.snapshot())
    if fault == "quits":
        assert_names(verdict, "not-launched", gpu)
        assert verdict["victims"][0]["count"] == job.size - 1
    elif verdict["verdict"] == "inconclusive":
        # With one tree of two nodes, the root waiting for its leaf is all that shows.
        assert release_0_1 and algorithm != "Ring", verdict
        assert (job.channels, job.size) == (1, 16), verdict
        assert gpu in gpus(verdict["candidates"])
    elif algorithm == "Ring" and not release_0_1:
        assert_names(verdict, "gpu-stalled", gpu)
    else:
        assert_narrows(verdict, "gpu-stalled", gpu)


def test_a_nic_for_each_gpu_singles_out_the_stalled_one():
    job = Cluster(nodes=3, channels=8)
    job.stall(13)
    job.all_reduce(job.world)
    assert_names(diagnose(job.snapshot()), "gpu-stalled", 13)


@pytest.mark.parametrize("protocol", ["Simple", "LL"])
@pytest.mark.parametrize("gpu", range(8, 16))
def test_the_chunks_that_leave_a_node_count_the_hops_to_its_stalled_gpu(protocol, gpu):
    job = Cluster(nodes=3, channels=1, protocol=protocol)
    job.stall(gpu)
    job.all_reduce(job.world)
    verdict = diagnose(job.snapshot())
    assert_names(verdict, "gpu-stalled", gpu)
    # Only the last GPU has a send of its own, which shows that it is not the NVLink after it.
    assert gpus(verdict["candidates"]) == ([] if gpu == 15 else [gpu + 1])


def test_after_a_broadcast_the_gpus_before_it_may_be_the_cause():
    job = Cluster(nodes=3, channels=1)
    job.stall(13)
    job.all_reduce(job.world)
    broadcast = {"launched": [1, 0, 0, 0, 0]}
    verdict = diagnose(text_of(job, lambda _, each: each | broadcast if "size" in each else each))
    assert [(each["host"], each["rank"]) for each in verdict["culprits"]] == [("n1", None)]
    assert gpus(verdict["candidates"]) == list(range(9, 14))


@pytest.mark.parametrize("algorithm", ["Ring", "Tree"])
@pytest.mark.parametrize("release_0_1", [False, True])
@pytest.mark.parametrize("gpu", [13, 15, 21])
def test_an_nvlink_domain_is_not_a_host(algorithm, release_0_1, gpu):
    job = Cluster(nodes=6, channels=2, hosts_per_domain=3, release_0_1=release_0_1)
    job.stall(gpu)
    job.all_reduce(job.world, algorithm)
    verdict = diagnose(job.snapshot())
    if algorithm == "Ring" and not release_0_1 and gpu != 15:
        assert_names(verdict, "gpu-stalled", gpu)
    else:
        assert verdict["culprits"] == [] and gpu in gpus(verdict["candidates"]), verdict
        assert max(gpus(verdict["candidates"])) < 3 * GPUS


def test_laggards_on_two_hosts_of_a_domain_are_both_listed():
    job = Cluster(nodes=6, channels=2, hosts_per_domain=3)
    job.quits(5)
    job.quits(20)
    job.all_reduce(job.world)
    verdict = diagnose(job.snapshot())
    assert (verdict["culprits"], gpus(verdict["candidates"])) == ([], [5, 20])


def test_nvlink_hides_which_gpu_stalled():
    job = Cluster(nodes=3, channels=1, release_0_1=True)
    job.stall(13)
    job.all_reduce(job.world)
    verdict = diagnose(job.snapshot())
    assert [(each["host"], each["rank"]) for each in verdict["culprits"]] == [("n1", None)]
    assert gpus(verdict["candidates"]) == list(range(8, 16))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_link_stops(seed, algorithm):
    job, _, chance = draw(seed)
    job.all_reduce(job.world, algorithm)
    job.run()
    link = chance.choice([each for each in job.world.connections.values() if each.network])
    link.broken = True
    job.all_reduce(job.world, algorithm)
    verdict = diagnose(job.snapshot())
    assert verdict["verdict"] == "network-stalled", verdict
    (found,) = verdict["links"]
    assert (found["from"]["rank"], found["to"]["rank"]) == (link.sender, link.receiver)
    assert found["channels"] == [link.channel]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fault", ["quits", "stall"])
@pytest.mark.parametrize("when", [2, 3])
def test_tensor_and_data_parallelism(seed, fault, when):
    job, gpu, chance = draw(seed, channels=2)
    tensor, data, algorithm = job.tensor_groups(), job.rail_groups(), chance.choice(ALGORITHMS[:2])
    for turn in range(when + chance.randint(2, 4)):
        if turn == when:
            getattr(job, fault)(gpu)
        for comm in data if turn % 2 else tensor:
            job.all_reduce(comm, algorithm if turn % 2 else "Ring")
    verdict = diagnose(job.snapshot())
    if fault == "quits":
        assert_names(verdict, "not-launched", gpu)
    else:
        assert_narrows(verdict, "gpu-stalled", gpu)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fault", ["quits", "stall"])
def test_pipeline_stages(seed, fault):
    job, gpu, _ = draw(seed, nodes=4)
    pipelines = job.rail_groups()
    for microbatch in range(3):
        if microbatch == 1:
            getattr(job, fault)(gpu)
        for comm in pipelines:
            for before, after in zip(comm.gpus, comm.gpus[1:], strict=False):
                job.send(comm, before, after)
    assert_names(diagnose(job.snapshot()), {"quits": "not-launched"}.get(fault, "gpu-stalled"), gpu)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fault", ["quits", "stall"])
def test_three_kinds_of_parallelism_never_blame_another_host(seed, fault):
    """Two replicas of two stages. Ranks wait unseen for tensor peers that wait on the network."""
    job, gpu, chance = draw(seed, nodes=4, channels=2)
    tensor, pairs = job.tensor_groups(), [(rail, rail + 8) for rail in [*range(8), *range(16, 24)]]
    pipelines = [job.comm(pair) for pair in pairs]
    data = [job.comm([first, first + 16]) for first in range(16)]
    when = chance.randrange(4, 8)
    for turn in range(when + chance.randint(4, 8)):
        if turn == when:
            getattr(job, fault)(gpu)
        for comm in [tensor, pipelines, tensor, data][turn % 4]:
            if turn % 4 != 1:
                job.all_reduce(comm)
                continue
            job.send(comm, *comm.gpus)
    assert_narrows(
        diagnose(job.snapshot()), {"quits": "not-launched"}.get(fault, "gpu-stalled"), gpu
    )


def with_cpus(job, **places):
    """Each keyword is a place, with the GPUs whose CPUs sat there and launched nothing."""
    cpus = {1000 + gpu: place for place, each in places.items() for gpu in each}

    def change(_, record):
        if record["type"] != "process" or record["pid"] not in cpus:
            return record
        return record | {"cpu": cpus[record["pid"]], "cpu_function": "f", "launching": False}

    return text_of(job, change)


def but(gpu, size=GPUS):
    return set(range(size)) - {gpu}


def test_launch_counts_convict_only_a_cpu_that_does_not_wait_for_its_gpu():
    job = Cluster(nodes=1)
    job.all_reduce(job.world)
    job.quits(6)
    job.all_reduce(job.world)
    verdict = diagnose(with_cpus(job, elsewhere=[6], cuda=but(6)))
    assert_names(verdict, "not-launched", 6)
    assert "completion cannot be seen" in verdict["evidence"][-1]
    for text in job.snapshot(), with_cpus(job, cuda=range(GPUS)):
        verdict = diagnose(text)
        assert (verdict["verdict"], verdict["culprits"]) == ("inconclusive", [])
        assert verdict["candidates"][0]["rank"] == 6 and "for its GPU" in verdict["summary"]


AWAITING = {"cpu": "elsewhere", "launching": False, "awaits_gpu": True}
IDLE = AWAITING | {"awaits_gpu": False}
POLLING = {"launching": False, "awaits_gpu": True, "polling": True}
IN_CUDA = AWAITING | {"cpu": "cuda", "cpu_function": "cudaStreamSynchronize"}


def with_fields(job, usual, odd):
    """`odd` has the fields of the GPUs whose CPUs differ from the usual."""

    def change(_, record):
        is_process = record["type"] == "process"
        return record | odd.get(record["pid"] - 1000, usual) if is_process else record

    return text_of(job, change)


def test_awaited_work_convicts_only_ranks_that_are_seen_to_have_none():
    job = Cluster(nodes=1)
    job.all_reduce(job.world)
    assert_names(diagnose(with_fields(job, AWAITING, {6: IDLE})), "not-launched", 6)
    unsure = {"cpu": "elsewhere", "launching": False}
    for usual, odd in (
        (AWAITING, {}),
        (AWAITING, {6: unsure}),
        (AWAITING, {6: IDLE, 7: unsure}),
        (IN_CUDA, {6: AWAITING}),  # its watchdog shows that it has made the call
        (IN_CUDA, {6: POLLING}),
    ):
        verdict = diagnose(with_fields(job, usual, odd))
        assert (verdict["verdict"], verdict["culprits"]) == ("inconclusive", [])
    for usual, odd in (IDLE, {}), (IDLE, {6: AWAITING}), (AWAITING, {6: {"launching": True}}):
        diagnose(with_fields(job, usual, odd), status=0)


def test_ranks_that_may_wait_for_each_other_convict_no_idle_one():
    job = Cluster(nodes=1)
    job.all_reduce(job.world)
    job.all_reduce(job.comm([0, 1]))
    verdict = diagnose(with_fields(job, AWAITING, {6: IDLE}))
    assert (verdict["culprits"], verdict["candidates"][0]["rank"]) == ([], 6)


def test_a_cpu_that_polls_is_not_blamed_for_its_missing_call():
    job = Cluster(nodes=1)
    job.all_reduce(job.world)
    job.quits(6)
    job.all_reduce(job.world)
    verdict = diagnose(with_fields(job, IN_CUDA, {6: POLLING}))
    assert verdict["culprits"] == [] and "only because it is waiting" in verdict["summary"]


def test_a_cpu_that_waits_for_a_neighbours_gpu_is_not_blamed():
    """GPU 13 stalls in its tensor group. Rank 8 reads a result, and so launches no more."""
    job = Cluster(nodes=2)
    job.stall(13)
    for comm in job.tensor_groups():
        job.all_reduce(comm)
    job.quits(8)
    for comm in job.rail_groups():
        job.all_reduce(comm)
    assert_narrows(diagnose(with_cpus(job, cuda=range(job.size))), "gpu-stalled", 13)


def test_one_node_is_never_called_idle():
    job = Cluster(nodes=1)
    job.all_reduce(job.world)
    for text in job.snapshot(), with_cpus(job, elsewhere=range(GPUS)):
        verdict = diagnose(text, status=0)
        assert verdict["verdict"] == "inconclusive" and "idle" not in verdict["summary"]
        assert "completion cannot be seen" in verdict["evidence"][0]
    verdict = diagnose(with_cpus(job, cuda=range(GPUS)))
    assert (verdict["culprits"], gpus(verdict["candidates"])) == ([], list(range(GPUS)))
    assert_names(diagnose(with_cpus(job, elsewhere=[2], cuda=but(2))), "not-launched", 2)


def test_a_partial_list_hides_no_receive_of_a_neighbour():
    job = Cluster(nodes=2)
    job.quits(11)
    job.send(job.world, 0, 11)

    def change(_, record):
        cut = record["type"] == "comm" and record["pid"] == 1009
        return record | {"proxy": {"tid": 1, "partial": True}} if cut else record

    assert_narrows(diagnose(text_of(job, change)), "not-launched", 11)


def test_an_all_gather_v_is_not_ordered_by_its_number():
    job = Cluster(nodes=2)
    pair = job.rail_groups()[0]
    job.all_reduce(pair)
    job.stall(8)
    job.all_reduce(pair)

    def change(_, record):
        """Each rank's count of earlier AllGatherVs goes into the number."""
        if record["type"] != "link" or record["channels"][0][1] != "stuck":
            return record
        return record | {"call": "AllGatherV", "op": 4 + 2 * record["rank"]}

    assert_names(diagnose(text_of(job, change)), "gpu-stalled", 8)


def test_an_unreadable_fifo_does_not_turn_a_declined_send_into_a_stalled_gpu():
    def hide(_, record):
        for row in record["channels"] if "to" in record else []:
            if row[1] == "stuck":
                row[8] = row[10] = None
        return record

    job = Cluster(nodes=3, channels=1)
    job.world.link(15, 16, 0).broken = True
    job.all_reduce(job.world)
    verdict = diagnose(text_of(job, hide))
    assert verdict["culprits"] == [] and {15, 16} <= set(gpus(verdict["candidates"])), verdict

    job = Cluster(nodes=3)
    job.stall(13)
    job.all_reduce(job.world)
    assert_names(diagnose(text_of(job, hide)), "gpu-stalled", 13)


def test_another_collective_shows_in_the_launch_counts():
    job = Cluster(nodes=1)
    job.all_reduce(job.world)
    odd = {"launched": [0, 0, 1, 0, 0]}
    text = text_of(job, lambda _, each: each | odd if each.get("rank") == 2 else each)
    assert_names(diagnose(text), "mismatch", 2)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_nobody_is_blamed_while_every_gpu_computes(algorithm):
    job = Cluster(nodes=3)
    for gpu in range(job.size):
        job.stall(gpu)
    job.all_reduce(job.world, algorithm)
    verdict = diagnose(job.snapshot())
    assert (verdict["verdict"], verdict["culprits"]) == ("inconclusive", [])
    assert "long computation" in verdict["summary"]


def test_a_call_that_only_one_rank_makes_does_not_blame_the_rest():
    job = Cluster(nodes=3)
    job.all_reduce(job.world)
    job.all_reduce(job.world, only=[0])
    verdict = diagnose(job.snapshot())
    assert (verdict["culprits"], gpus(verdict["candidates"])) == ([], [0]), verdict


def test_opposite_order_on_whole_nodes():
    job = Cluster(nodes=3)
    second, rest = job.comm(range(job.size)), [gpu for gpu in range(job.size) if gpu != 13]
    job.all_reduce(second, only=[13])
    job.all_reduce(job.world)
    job.all_reduce(second, only=rest)
    verdict = diagnose(job.snapshot())
    assert (verdict["verdict"], gpus(verdict["culprits"])) == ("deadlock", [13]), verdict


def test_a_stage_that_waits_for_a_busy_one_is_healthy():
    job = Cluster(nodes=2)
    tensor, pipeline = job.tensor_groups()[0], job.rail_groups()[0]
    job.quits(0)
    job.send(pipeline, 0, 8)
    busy = {"moved": True}
    text = text_of(job, lambda _, each: each | busy if each.get("comm") == tensor.hash else each)
    assert diagnose(text, status=0)["verdict"] == "healthy"


def test_a_dead_rank_is_told_from_a_silent_host():
    job = hung_ring()

    def without(pids):
        def change(node, record):
            if record["type"] == "snapshot" and node == 1:
                return record | {"processes": GPUS - len(pids)}
            return record.get("pid") not in pids and record

        return diagnose(text_of(job, change))

    for dead in [1013], range(1008, 1016):
        verdict = without(dead)
        assert verdict["verdict"] == "missing" and "died" in verdict["summary"], verdict
        assert {each["host"] for each in verdict["culprits"]} == {"n1"}
        assert {each["rank"] + 1000 for each in verdict["culprits"]} <= set(dead)

    verdict = diagnose(text_of(job, lambda node, record: node != 1 and record))
    assert verdict["verdict"] == "missing" and "sent nothing" in verdict["summary"], verdict
    assert [each["rank"] for each in verdict["culprits"]] == list(range(8, 16))
    assert "10.0.0.1" in [each.get("ip") for each in verdict["culprits"]]


def test_one_host_of_many_blames_no_other():
    verdict = diagnose(text_of(hung_ring(), lambda node, record: node == 3 and record))
    assert (verdict["verdict"], verdict["culprits"]) == ("inconclusive", [])


def test_order_repeats_and_noise_change_nothing():
    text = hung_ring().snapshot()
    expected = diagnose(text)
    lines = (text + text.replace('"id":"0', '"id":"f') + text).splitlines()
    lines += ["Last login: yesterday", "", "srun: job 8812 has been allocated resources"]
    random.Random(1).shuffle(lines)
    assert diagnose("\ufeff" + "\r\n".join(lines)) == expected


@pytest.mark.parametrize("fault", ["quits", "stall"])
def test_a_damaged_line_never_moves_the_blame(fault):
    job = Cluster(nodes=2, channels=2)
    job.all_reduce(job.world)
    getattr(job, fault)(13)
    job.all_reduce(job.world)
    lines, named = job.snapshot().splitlines(True), 0
    for lost, cut in enumerate(lines):
        text = "".join([*lines[:lost], cut[:30] + "\n", *lines[lost + 1 :]])
        verdict, summary = records(run("diagnose", "-j", "-", input=text, status=3).stdout)
        assert summary["damaged_records"] == 1
        if verdict["verdict"] != "inconclusive":
            assert_narrows(verdict, {"quits": "not-launched"}.get(fault, "gpu-stalled"), 13)
            named += 1
    assert named > len(lines) / 2


def test_hostile_names_stay_text():
    text = hung_ring().snapshot().replace('"n1"', '"n1\\u001b[2J\\n"')
    output = run("diagnose", "-", input=text, status=3).stdout
    assert "\x1b" not in output and "n1\\x1b[2J\\x0a, pid 1013" in output


def test_bad_input_is_explained(tmp_path):
    assert "no snapshot in the input" in run("diagnose", "-", input="hello\n", status=1).stderr
    assert "give them to `ncclbpf snapshot`" in run("diagnose", "-p", 1, "-", status=2).stderr
    done = run("diagnose", tmp_path / "absent", "-", input=hung_ring().snapshot(), status=3)
    assert "cannot open" in done.stderr and done.stdout.startswith("not-launched: rank 13")


def test_a_stored_snapshot_still_opens():
    verdict = diagnose((ROOT / "tests/formats/snapshot-1.jsonl").read_text())
    assert (verdict["verdict"], verdict["culprits"][0]["rank"]) == ("gpu-stalled", 1)
