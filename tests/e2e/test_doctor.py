"""doctor, on hosts that are really broken in one way each, and the least capabilities."""

import ctypes
import os
import platform
import struct
import subprocess

import pytest
import tool
from confine import READING, STRANGER, TRACING, mounting, public_folder, with_only
from rig import SOCKET_RING, Job
from tracing import total

PERF = ["env", "NCCLBPF_UPROBES=perf"]
SYSTEM_CALLS = {
    "x86_64": {"bpf": 321, "perf_event_open": 298, "process_vm_readv": 310, "capset": 126},
    "aarch64": {"bpf": 280, "perf_event_open": 241, "process_vm_readv": 270, "capset": 91},
}
REFUSE, KILL, ALLOW = 0x50001, 0x80000000, 0x7FFF0000


@pytest.fixture(scope="module")
def public(root, nccl):
    """ncclbpf, the rig and NCCL, where every user can reach them."""
    with public_folder(nccl) as folder:
        yield folder


def run(program, prefix, *arguments, **options):
    command = list(map(str, [*prefix, program, *arguments]))
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def troubles(public, prefix=(), **options):
    """The checks that failed or warned, as text by name."""
    done = run(public / "ncclbpf", prefix, "doctor", "-j", **options)
    checks = tool.records(done.stdout, "check")
    assert len(checks) == 12 and not done.stderr
    assert done.returncode == any(check["status"] == "failed" for check in checks)
    found = {
        check["check"]: "{status}: {detail}. {remedy}".format(**check)
        for check in checks
        if check["status"] in ("failed", "warning")
    }
    assert all(bool(check["remedy"]) == (check["check"] in found) for check in checks)
    # The tests themselves may run in a container.
    if os.stat("/proc/self/ns/pid").st_ino != 0xEFFFFFFC and "--pid" not in prefix:
        del found["namespaces"]
    return found


def filtering(name, action):
    """For preexec_fn: installs a seccomp filter on one system call."""
    number = SYSTEM_CALLS[platform.machine()][name]
    code = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, action), (6, 0, 0, ALLOW)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in code))

    def install():
        header = struct.pack("HP", len(code), ctypes.addressof(program))
        assert ctypes.CDLL(None).prctl(22, 2, header) == 0

    return install


def test_a_healthy_host(public):
    assert troubles(public) == troubles(public, PERF) == {}
    text = tool.run("doctor").stdout
    assert "traced itself" in text and "This host can trace" in text


def test_without_privileges(public):
    (text,) = troubles(public, STRANGER).values()
    assert "not root" in text and "sudo" in text
    done = run(public / "ncclbpf", STRANGER, "doctor")
    assert "skipped  uprobes     needs privileges" in done.stdout and "cannot trace" in done.stdout


@pytest.mark.parametrize("missing", TRACING)
def test_a_missing_capability_is_named(public, missing):
    found = troubles(public, with_only(set(TRACING) - {missing}, user=[]))
    assert list(found) == ["privileges"]
    assert f"lacks CAP_{missing.upper()}. Grant" in found["privileges"]


@pytest.mark.parametrize(
    ("prefix", "check", "words"),
    [
        (mounting("mount -t tmpfs none /sys/kernel/btf"), "btf", "CONFIG_DEBUG_INFO_BTF"),
        ([*mounting("mount -t tmpfs none /sys/bus"), *PERF], "uprobes", "mount /sys"),
        (["unshare", "--pid", "--fork", "--mount-proc"], "namespaces", "hostPID"),
        (["unshare", "--pid", "--fork"], "proc", "mount -t proc"),
        (["unshare", "--user", "--map-root-user"], "privileges", "user namespace"),
        (["unshare", "--time", "--fork", "--monotonic=1"], "uprobes", "time namespace"),
    ],
    ids=["btf", "sys", "pid", "proc", "user", "time"],
)
def test_a_confined_host(public, prefix, check, words):
    found = troubles(public, prefix)
    assert list(found) == [check] and words in found[check]
    assert found[check].startswith("warning" if check == "namespaces" else "failed")


@pytest.mark.parametrize("action", [REFUSE, KILL], ids=["refuses", "kills"])
@pytest.mark.parametrize(
    ("call", "checks"),
    [
        ("bpf", ["bpf"]),
        ("perf_event_open", ["uprobes", "following"]),
        ("process_vm_readv", ["processes"]),
        ("capset", ["sandbox"]),
    ],
)
def test_a_seccomp_filter(public, call, checks, action):
    found = troubles(public, PERF, preexec_fn=filtering(call, action))
    assert list(found) == checks
    assert all("seccomp" in text and call in text for text in found.values())


@pytest.fixture(scope="module")
def job(public):
    """Of one more user than the tracer's."""
    prefix = ["setpriv", "--reuid=60001", "--regid=60001", "--clear-groups"]
    # The rig's own path comes first, and is passed over.
    prefix += ["sh", "-c", f'exec {public}/rig "$@"']
    with Job(public / "libnccl.so.2", gap_us=10_000, prefix=prefix, **SOCKET_RING) as running:
        running.wait_for(3)
        yield running


def test_the_least_capabilities_to_read_a_job(public, job):
    def ranks(capabilities):
        done = run(public / "ncclbpf", with_only(capabilities), "list", "-j", "-p", job.pid)
        return [c["rank"] for r in tool.records(done.stdout, "process") for c in r["comms"]]

    assert ranks(READING) == [0, 1]
    for missing in READING:
        assert ranks(set(READING) - {missing}) == [], missing


def test_the_least_capabilities_to_trace_a_job(public, job):
    def attach(capabilities, prefix=()):
        prefix = [*with_only(capabilities), *prefix]
        return run(public / "ncclbpf", prefix, "attach", "-j", "--exact", "-d", 1, "-p", job.pid)

    enough = [attach(["sys_admin", "sys_ptrace", "dac_read_search"], PERF)]
    # Some kernels keep perf-event uprobes for CAP_SYS_ADMIN, and doctor knows which.
    refused = troubles(public, with_only(TRACING)).get("uprobes")
    if refused:
        assert "CAP_SYS_ADMIN" in refused and attach(TRACING).returncode == 1
    else:
        enough.append(attach(TRACING))
    for done in enough:
        assert total(tool.records(done.stdout), "proxy.ops") > 0, done.stderr
    for missing in TRACING:
        done = attach(set(TRACING) - {missing})
        assert done.returncode == 1 and ("doctor" in done.stderr or "sudo" in done.stderr), missing
