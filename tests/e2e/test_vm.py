"""Other kernels, under QEMU. NCCLBPF_KERNELS names them, or is "all"; see docs/kernels.md."""

import io
import os
import shutil
import tarfile
from pathlib import Path

import pytest
import rig
import tool
from confine import TRACING, with_only
from rig_state import Control, read_result
from test_attach_truth import assert_equals_plugin
from tracing import notes, select, total
from vm import KERNELS, LIBRARY, Machine

CHOSEN = os.environ.get("NCCLBPF_KERNELS", "6.1").split(",")
NAMES = list(KERNELS) if CHOSEN == ["all"] else CHOSEN
TOO_OLD = "5.10"
ITERATIONS = 30


@pytest.fixture(scope="module", params=[name for name in NAMES if name != TOO_OLD])
def vm(request):
    kernel = KERNELS[request.param]
    extra = {"/usr/setpriv": Path(shutil.which("setpriv"))} if kernel.arch == "amd64" else {}
    with Machine(kernel, extra) as machine:
        assert machine.run("uname -r").startswith(request.param.partition("-")[0] + ".")
        page = machine.run("grep -m 1 KernelPageSize /proc/self/smaps").split()[1]
        assert int(page) * 1024 == kernel.page_size
        yield machine


def start_job(vm, options, library=LIBRARY, prefix=""):
    """Starts two ranks as $job, and waits until they have loaded NCCL and stand at a gate."""
    vm.run("rm -rf /tmp/state; mkdir /tmp/state")
    options = " ".join([*rig.flags(rig.SOCKET_RING), options])
    vm.run(f"{prefix} rig --state=/tmp/state --hold=init {options} {library} >/tmp/log & job=$!")
    tool.wait_until(lambda: rig_state(vm, "held") == [rig.GATES["init"]] * 2, "the gate", 300)


def rig_state(vm, field):
    size = Control.ranks.offset + Control.ranks.size
    data = vm.output(f"sleep 0.5; head -c {size} /tmp/state/control 2>/dev/null", None)
    control = Control.from_buffer_copy(data.ljust(size, b"\0"))
    return [getattr(rank, field) for rank in control.ranks[:2]]


def start_attach(vm, options):
    vm.run(f"ncclbpf attach -v -j -p $job {options} >/tmp/out 2>/tmp/messages & tracer=$!")

    def armed():
        return vm.run("sleep 0.5; cat /tmp/messages; kill -0 $tracer").count(": armed ") == 2

    tool.wait_until(armed, "the probes", 300)


def release(vm):
    vm.run(r"printf '\17' | dd of=/tmp/state/control conv=notrunc")


def finish(vm, folder):
    """Lets the job run to its end, and gives its own account."""
    release(vm)
    vm.run("wait $job")
    with tarfile.open(fileobj=io.BytesIO(vm.output("tar -cC /tmp/state ."))) as archive:
        archive.extractall(folder)
    return read_result(folder)


def doctor(vm, prefix=""):
    checks = tool.records(vm.run(f"{prefix} ncclbpf doctor -j", None))
    assert checks
    return {c["check"]: c for c in checks if c["status"] in ("failed", "warning")}


def test_doctor_passes(vm):
    assert doctor(vm) == {}


def test_counts_equal_the_plugins_for_a_deleted_library_on_an_overlay(vm, tmp_path):
    vm.run("mkdir -p /upper /work /merged")
    vm.run("mount -t overlay -o lowerdir=/nccl,upperdir=/upper,workdir=/work overlay /merged")
    start_job(vm, f"--plugin --iters={ITERATIONS}", "/merged/libnccl.so.2")
    vm.run("rm /merged/libnccl.so.2")
    start_attach(vm, "--exact --per-thread")
    result = finish(vm, tmp_path)
    records = tool.records(vm.run("wait $tracer && cat /tmp/out"))

    assert_equals_plugin(result, records)
    assert total(records, "coll.calls") == 2 * ITERATIONS
    assert total(records, "coll.bytes") == sum(entry.bytes for entry in result.issued)
    sent = sum(link.bytes for thread in result.plugin for link in thread.links)
    assert sum(r["value"] for r in select(records, name="net.bytes") if "pid" not in r) == sent
    assert {r["rank"] for r in select(records, name="proxy.ops") if "pid" in r} == {0, 1}
    path = "perf-event" if vm.kernel.suite == "bookworm" else "uprobe_multi"
    assert select(records, "summary", uprobes=path)


def test_a_copy_up_is_reported(vm):
    vm.run("mkdir -p /upper2 /work2 /merged2")
    vm.run("mount -t overlay -o lowerdir=/nccl,upperdir=/upper2,workdir=/work2 overlay /merged2")
    start_job(vm, "--iters=1", "/merged2/libnccl.so.2")
    vm.run("touch /merged2/libnccl.so.2")
    records = tool.records(vm.run("ncclbpf attach -j -d 1 -p $job 2>/dev/null"))
    vm.run("kill $job; wait $job; rm /merged2/libnccl.so.2")
    assert "can never fire" in notes(records)


def test_the_job_outlives_a_killed_tracer(vm, tmp_path):
    start_job(vm, "--iters=3")
    start_attach(vm, "")
    vm.run("kill -9 $tracer; wait $tracer", 137)
    assert finish(vm, tmp_path).iterations == 3


def test_debians_kernels_want_cap_sys_admin(vm):
    if vm.kernel.arch != "amd64":
        pytest.skip("only this machine's setpriv is at hand")
    found = doctor(vm, " ".join(with_only(TRACING, ["/usr/setpriv"])))
    assert found and all("CAP_SYS_ADMIN" in check["remedy"] for check in found.values())
    enough = ["sys_admin", "sys_ptrace", "dac_read_search"]
    assert doctor(vm, " ".join(with_only(enough, ["/usr/setpriv"]))) == {}


def test_lockdown(vm):
    """Last, since it lasts until the next boot."""
    vm.run("echo integrity >/sys/kernel/security/lockdown")
    assert doctor(vm) == {}
    vm.run("echo confidentiality >/sys/kernel/security/lockdown")
    assert "lockdown=integrity" in doctor(vm)["lockdown"]["remedy"]
    assert_only_reading_works(vm)


def assert_only_reading_works(vm):
    start_job(vm, "--iters=1")
    assert "ncclbpf doctor" in vm.run("ncclbpf attach -d 1 -p $job", 1)
    assert vm.run("ncclbpf list -p $job").count("NCCL") == 2


if TOO_OLD in NAMES:

    def test_a_kernel_below_the_floor_is_refused():
        with Machine(KERNELS[TOO_OLD]) as vm:
            found = doctor(vm)
            assert list(found) == ["programs"] and "5.14" in found["programs"]["remedy"]
            assert_only_reading_works(vm)
