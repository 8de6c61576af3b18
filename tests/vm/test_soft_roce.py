"""The readers of sysfs, RDMA netlink and the kernel's log, against a real kernel.

NCCL runs on Debian's libibverbs and soft-RoCE, in a QEMU guest that has no network. It takes
minutes, so `make rdma-test` runs it and CI does not.
"""

import collections
import re

import pytest
import vm
from release import debian
from tool import records

KERNEL = vm.Kernel("linux-image-amd64", "bookworm")  # the cloud kernels have no soft-RoCE
MODULES = [
    "crc32_generic",
    "udp_tunnel",
    "ip6_udp_tunnel",
    "ib_core",
    "ib_uverbs",
    "rdma_rxe",
    "dummy",
]
PROVIDER = "usr/lib/x86_64-linux-gnu/libibverbs/librxe-rdmav34.so"
# Rank 1 leaves out a call, so that operations stand still on every connection.
JOB = "rig --real-verbs --ranks=2 --gpus=1 --nics=0 --channels=1 --algo=Ring --proto=Simple"
JOB += f" --hang=1:3 --keep-going --timeout=0 {vm.LIBRARY}"


def guest_files():
    image = debian.unpack([KERNEL.package], KERNEL.arch, KERNEL.suite, kernel=True)
    root = debian.unpack(["ibverbs-providers", "iproute2"], KERNEL.arch)
    programs = {f"/{PROVIDER}": root / PROVIDER, "/bin/rdma": root / "usr/bin/rdma"}
    libraries = vm.needed_libraries(list(programs.values()), root, KERNEL.machine)
    # The guest has this machine's C library already.
    libraries = {k: v for k, v in libraries.items() if not re.search(r"ld-linux|libc\.so", k)}
    return programs | libraries | {f"/{m}.ko": next(image.rglob(f"{m}.ko")) for m in MODULES}


@pytest.fixture(scope="module")
def guest():
    with vm.Machine(KERNEL, guest_files()) as machine:
        for module in MODULES:
            machine.run(f"insmod /{module}.ko")
        machine.run("mkdir -p /etc/libibverbs.d; echo driver rxe >/etc/libibverbs.d/rxe.driver")
        machine.run("ip addr add 192.0.2.1/24 dev dummy0; ip link set dummy0 up; sleep 3")
        machine.run("rdma link add rxe0 type rxe netdev dummy0; ulimit -l unlimited")
        machine.run("export NCCL_IB_GID_INDEX=1 NCCL_BUFFSIZE=262144 NCCL_DEBUG=WARN")
        machine.run(f"{JOB} >/tmp/log 2>&1 & job=$!")
        connected = "[ $(rdma res show qp | grep -c 'RC.*RTS') -ge 4 ]"
        machine.run(f"until {connected}; do kill -0 $job || break; sleep 1; done; sleep 10")
        machine.run(f"{connected} || {{ cat /tmp/log; false; }}")
        yield machine


def snapshot(guest):
    """Tries again where an emulated guest has missed a deadline."""
    for _ in range(5):
        text = guest.run("ncclbpf snapshot --wait 1 -p $job 2>/dev/null | tee /tmp/snapshot")
        if len(records(text, "port")) == 2 and 'errno":110' not in text:
            break
    return text


def listed_states(guest):
    return collections.Counter(re.findall(r"type RC state (\w+)", guest.run("rdma res show qp")))


def test_an_active_port_and_its_queue_pairs(guest):
    # The kernel gives what a process logs another priority, so this must not pass for an Xid.
    guest.run("echo '<4>NVRM: Xid (PCI:0000:81:00): 79, not from the driver' >/dev/kmsg")
    text = snapshot(guest)
    ports = records(text, "port")
    assert [(e["adapter"], e["number"], e["state"]) for e in ports] == [("rxe0", 1, "ACTIVE")] * 2
    assert all(port["physical_state"] == "LinkUp" and "counters" in port for port in ports)
    assert all(link["ports"] == 1 for link in records(text, "link"))

    # The idle rank's adapter is spared the listing. Each rank has one end of each connection.
    (counted,) = [port["queue_pairs"] for port in ports if "queue_pairs" in port]
    assert {state: 2 * count for state, count in counted.items()} == listed_states(guest)

    gpus = records(text, "gpu")
    assert [gpu["pci"] for gpu in gpus] == ["0000:81:00.0"] * 2
    assert not any("xids" in gpu or "xids_errno" in gpu for gpu in gpus)


def test_a_port_that_goes_down(guest):
    guest.run("ip link set dummy0 down; sleep 5")
    text = snapshot(guest)
    ports = records(text, "port")
    assert [port["state"] for port in ports] == ["DOWN"] * 2
    counted = sum((collections.Counter(e["queue_pairs"]) for e in ports), collections.Counter())
    assert counted == listed_states(guest)
    warnings = [each["text"] for each in records(text, "warning")]
    assert any(re.search("rxe0:1 .*: port error", each) for each in warnings), warnings
    assert "port rxe0:1 is DOWN" in guest.run("ncclbpf diagnose /tmp/snapshot", status=3)
