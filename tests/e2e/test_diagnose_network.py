"""Dead ports, failed links, and what the host says of a GPU. See docs/hardware.md.

Each job is run once. Its snapshots are then diagnosed with one source or another taken out.
"""

import errno
import json
import os
import subprocess
import time

import pytest
import rig
from rig import Job
from tool import NCCLBPF, ROOT, records, run, wait_until

FAULT = 3
# The ring leaves each node through the proxy and adapter of its first GPU.
RELAYED = {"ranks": 4, "gpus": 2, "nics": 2, "algo": "Ring", "proto": "Simple", "channels": 1}
RELAYED |= {"size": 1 << 18, "keep_going": True}


def snapshot(job):
    commands = [
        [*job.on_node(node), NCCLBPF, "snapshot", "-w0.3", *(f"-p{p}" for p in job.node_pids(node))]
        for node in range(job.nodes)
    ]
    readers = [subprocess.Popen(each, stdout=subprocess.PIPE, text=True) for each in commands]
    text = "".join(reader.communicate(timeout=60)[0] for reader in readers)
    assert max(map(len, text.splitlines())) < 1024
    return records(text)


def diagnose(lines, *flags, status=FAULT):
    text = "".join(json.dumps(line) + "\n" for line in lines)
    return run("diagnose", *flags, "-", input=text, status=status).stdout


def verdict_of(lines, status=FAULT):
    (verdict,) = records(diagnose(lines, "-j", status=status), "verdict")
    return verdict


def blamed(lines):
    verdict = verdict_of(lines)
    return verdict["verdict"], sorted(each["rank"] for each in verdict["culprits"])


def without(lines, kind, *fields):
    """Takes out those fields of one kind of record, or else the whole records."""
    return [
        {key: value for key, value in line.items() if line["type"] != kind or key not in fields}
        for line in lines
        if fields or line["type"] != kind
    ]


def without_sysfs(lines):
    return without(lines, "port", "number", "state", "physical_state", "counters")


def changed(lines, kind, **fields):
    return [line | fields if line["type"] == kind else line for line in lines]


def wait_for_log(job, text):
    wait_until(lambda: text in job.output(), f"NCCL's warning of {text}")
    time.sleep(0.2)  # for the node's files


@pytest.fixture(scope="module")
def idle_port(nccl):
    """Rank 2's port dies while that rank is idle, so only rank 0 meets an error."""
    fault = {"port_down": (2, 2), "hang": (2, 2), "gap_us": 350_000, "retry_ms": 600}
    with Job(nccl, env={"NCCL_DEBUG": "WARN"}, **RELAYED, **fault) as job:
        wait_for_log(job, "port error")
        wait_for_log(job, "Got completion")
        return snapshot(job), job.gpu(2)


def test_the_dead_port_is_blamed_and_not_the_reporter(idle_port):
    lines, gpu = idle_port
    assert [each["rank"] for each in lines if "error" in each.get("proxy", {})] == [0]
    (culprit,) = verdict_of(lines)["culprits"]
    assert (culprit["rank"], culprit["pci"], culprit["uuid"]) == (2, gpu.address, gpu.uuid)
    port = culprit["port"]
    assert (port["name"], port["state"]) == (f"{gpu.adapter}:1", "DOWN")
    assert port["counters"]["link_downed"] == 1


@pytest.mark.parametrize("source", ["sysfs", "warning"])
def test_either_source_is_enough(idle_port, source):
    lines, gpu = idle_port
    lines = without(lines, "warning") if source == "sysfs" else without_sysfs(lines)
    assert blamed(lines) == ("proxy-error", [2])
    assert f"{gpu.adapter}:1" in diagnose(lines).splitlines()[0]


def test_with_neither_source_both_ends_are_named(idle_port):
    lines = without(without_sysfs(idle_port[0]), "warning")
    assert blamed(lines) == ("proxy-error", [0, 2])
    (link,) = verdict_of(lines)["links"]
    assert (link["from"]["rank"], link["via"]["rank"], link["to"]["rank"]) == (3, 2, 0)


def test_a_snapshot_of_the_first_release_gives_both_ends(idle_port):
    lines = without(idle_port[0], "link", "failed", "ports", "via")
    assert blamed(without(without(lines, "port"), "warning")) == ("proxy-error", [0, 2])


def test_an_old_warning_convicts_nobody(idle_port):
    assert blamed(changed(idle_port[0], "port", state="ACTIVE")) == ("proxy-error", [0, 2])


def test_a_port_that_came_back_convicts_nobody(idle_port):
    lines = without_sysfs(idle_port[0])
    last = [line for line in lines if "port error" in line.get("text", "")][-1]
    last["text"] = last["text"].replace("port error", "port active")
    assert blamed(lines) == ("proxy-error", [0, 2])


def test_a_port_that_the_link_does_not_use_convicts_nobody(idle_port):
    lines, gpu = idle_port
    healthy = changed(lines, "port", state="ACTIVE")
    unused = [
        line | {"index": 9, "adapter": "other_0"}
        for line in lines
        if line["type"] == "port" and line["state"] == "DOWN"
    ]
    assert unused
    assert blamed(healthy + unused) == ("proxy-error", [0, 2])
    elsewhere = f"NET/IB : {gpu.adapter}0:1 Got async event : port error"
    assert blamed(changed(without_sysfs(lines), "warning", text=elsewhere))[1] == [0, 2]


def test_a_rank_that_aborted_leaves_only_candidates(idle_port):
    lines = without(without_sysfs(idle_port[0]), "warning")
    next(e for e in lines if e["type"] == "comm" and e["rank"] == 2)["phase"] = "aborted"
    verdict = verdict_of(lines)
    assert (verdict["culprits"], {each["rank"] for each in verdict["candidates"]}) == ([], {0, 2})


def test_a_parent_that_was_aborted_and_shrunk_is_no_fault(idle_port):
    """The parent keeps its operations, and the proxy that was busy has ended with no error."""
    lines = without(without(idle_port[0], "port"), "warning")
    children = []
    for comm in (line for line in lines if line["type"] == "comm"):
        if "error" in comm["proxy"]:
            comm["proxy"] = {"gone": True}
        if comm["rank"] < 2:
            child = {"comm": "1" * 16, "size": 2, "order": 99, "moved": True, "proxy": {}}
            children.append(comm | child | {"ring_next": []})
    assert blamed(lines) == ("proxy-error", [0])
    survivors = {child["pid"] for child in children}
    for line in lines:
        if line["type"] == "process" and line["pid"] in survivors:
            line["records"] += 1
    verdict = verdict_of(lines + children, status=0)
    assert (verdict["verdict"], verdict["ranks_seen"]) == ("healthy", 2)


def test_stalled_links_meet_in_the_adapter_that_relays_them(nccl):
    with Job(nccl, **RELAYED | {"ranks": 6, "ops": ["AlltoAll"]}, port_down=(2, 5)) as job:
        job.wait_stuck()
        time.sleep(0.2)
        lines = snapshot(job)
        adapter = job.gpu(2).adapter
    assert blamed(lines) == ("network-stalled", [2])
    lines = without(without_sysfs(lines), "warning")
    assert blamed(lines) == ("network-stalled", [2])
    assert verdict_of(lines)["culprits"][0]["port"]["adapter"] == adapter


def test_a_port_that_a_neighbour_sends_through_belongs_to_its_receiver(nccl):
    """Without PXN, rank 3 itself sends through the adapter beside rank 2."""
    fault = {"port_down": (2, 2), "hang": (2, 2), "gap_us": 350_000, "retry_ms": 600}
    env = {"NCCL_DEBUG": "WARN", "NCCL_PXN_DISABLE": "1"}
    with Job(nccl, env=env, **RELAYED | {"channels": 2}, **fault) as job:
        wait_for_log(job, "Got completion")
        lines = snapshot(job)
    assert blamed(lines) == ("proxy-error", [2])

    shared = [line | {"ports": 3} if line["type"] == "link" else line for line in lines]
    verdict = verdict_of(shared)
    assert [(each["host"], each["rank"]) for each in verdict["culprits"]] == [("node1", None)]


def test_a_stripped_library_gives_its_warning_and_the_failed_link(nccl):
    options = RELAYED | {"ranks": 3, "gpus": 1, "nics": 1, "fail_send": (1, 3)}
    with Job(rig.stripped_copy(nccl), env={"NCCL_DEBUG": "WARN"}, **options) as job:
        wait_for_log(job, "Got completion")
        lines = snapshot(job)
        (warning,) = (e for e in lines if e["type"] == "warning" and e["pid"] == job.pids[1])
        assert warning["text"] in job.output()
    assert blamed(lines) == ("proxy-error", [1, 2])


def test_a_culprit_comes_with_its_xid_and_pcie_width(nccl):
    options = RELAYED | {"ranks": 2, "gpus": 1, "nics": 1}
    with Job(nccl, hang=(1, 3), xid=(1, 79), narrow_pcie=(1, 8), **options) as job:
        job.wait_stuck()
        time.sleep(0.2)
        lines = snapshot(job)
        (culprit,) = verdict_of(lines)["culprits"]
        assert [each["xid"] for each in culprit["xids"]] == [79]
        assert (culprit["width"], culprit["max_width"]) == (8, 16)
        text = diagnose(lines)
        assert all(part in text for part in ("Xid 79", "8 of 16", job.gpu(1).uuid)), text

        # A pipe that nobody writes blocks its reader, as a wedged GPU's file does.
        gpus = job.node_folder(1) / "proc/driver/nvidia/gpus"
        information = gpus / job.gpu(1).address / "information"
        command = [*job.on_node(1), NCCLBPF, "snapshot", "-w0", f"-p{job.pids[1]}"]
        information.unlink()
        os.mkfifo(information)
        done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
        (gpu,) = records(done.stdout, "gpu")
        assert (gpu["uuid_errno"], gpu["width"], len(gpu["xids"])) == (errno.ETIMEDOUT, 8, 1)


def test_sends_that_may_be_declined_are_the_networks_fault_only_at_a_dead_port():
    # From the rig, with PXN's FIFOs hidden. Rank 2's port went down while no send was posted.
    lines = records((ROOT / "tests/fixtures/snapshots/declined-sends.jsonl").read_text())
    verdict = verdict_of(lines)
    assert verdict["verdict"] == "network-stalled"
    assert [culprit["rank"] for culprit in verdict["culprits"]] == [2]

    for line in lines:
        if line["type"] == "port":
            line.update(state="ACTIVE", physical_state="LinkUp")
    verdict = verdict_of(lines)
    assert (verdict["verdict"], verdict["culprits"]) == ("inconclusive", [])
