"""Starts the ranks of job.c or job.py, and gives them their commands.

init        make the communicator         describe    give the versions
run N       make N steps, and time each   pace MS     sleep for so long in each step
capture     make a graph of one call      replay N    as `run`, with that graph
launch      make one allreduce            wait        wait for the GPU
stall       hold the GPU until SIGUSR1
"""

import json
import os
import select
import signal
import socket
from dataclasses import dataclass
from pathlib import Path

from .trial import HERE, Failure, expect, last_words

PLUGIN = "libnccl-profiler-count.so"
WARM_STEPS = 5
# A site's settings could take the job off loopback, or make it pass for a part of another job.
NOT_INHERITED = (
    *("NCCL_", "TORCH_NCCL_", "TORCH_FR_", "TORCH_DISTRIBUTED_", "TORCHELASTIC_", "MASTER_"),
    *("SLURM_", "OMPI_", "PMI_", "PMIX_", "CUDA_LAUNCH_BLOCKING"),
)
SETTINGS = {
    "NCCL_NET": "Socket",
    "NCCL_NET_PLUGIN": "none",
    "NCCL_TUNER_PLUGIN": "none",
    "NCCL_IB_DISABLE": "1",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_FAMILY": "AF_INET",
    "NCCL_RAS_ADDR": "127.0.0.1:0",
    "GLOO_SOCKET_IFNAME": "lo",
    # In an NVLink domain, NCCL would join the ranks' "hosts" to one node again.
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_ALGO": "Ring",
    "NCCL_DEBUG": "WARN",
    # The Flight Recorder, which is off by default before PyTorch 2.11.
    "TORCH_NCCL_TRACE_BUFFER_SIZE": "2000",
    "OMP_NUM_THREADS": "1",
}


@dataclass(frozen=True)
class Program:
    """What each rank runs. `nccl` is the library to load, if not the one that it finds itself."""

    name: str
    command: tuple
    settings: dict
    nccl: Path = None

    def line_of(self, function):
        """The line of job.py at which that function is expected in a stack; None for job.c."""
        if self.name != "pytorch":
            return None
        lines = (HERE / "job.py").read_text().splitlines()
        return 1 + [line.endswith(f"# line: {function}") for line in lines].index(True)


class Job:
    """Ranks that have loaded NCCL, and call it only when told to.

    NCCL refuses two ranks of one host on one GPU. So each rank has a host id of its own, and all
    data goes through the proxies, over loopback. With `one_host`, each has its own GPU instead.
    """

    def __init__(self, trial, program, ranks=2, protocol="Simple", plugin=False, one_host=False):
        self.trial, self.program = trial, program
        self.everyone = range(ranks)
        self.processes, self.sockets = [], []
        self.unread = [b""] * ranks
        self.calls = 0  # by `run`, on each rank
        # Found by their names alone: NCCL 2.27.3 ignores a plugin's path.
        (trial.scratch / PLUGIN).symlink_to(HERE / PLUGIN)
        if program.nccl:
            (trial.scratch / "libnccl.so.2").symlink_to(program.nccl)

        env = {key: text for key, text in os.environ.items() if not key.startswith(NOT_INHERITED)}
        env.update(SETTINGS, NCCL_PROTO=protocol, NCCL_PROFILER_PLUGIN=PLUGIN if plugin else "none")
        env.update(WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks if one_host else 1))
        env.update(program.settings)
        folders = str(trial.scratch), env.get("LD_LIBRARY_PATH")
        env["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
        for rank in self.everyone:
            env.update(RANK=str(rank), LOCAL_RANK=str(rank if one_host else 0))
            env["NCCL_HOSTID"] = f"node-{0 if one_host else rank}"
            env["COUNT_PLUGIN_REPORT"] = str(self.plugin_report(rank))
            self._start(rank, env)
        self.pids = [process.pid for process in self.processes]
        self.answers("their start")

    def _start(self, rank, env):
        ours, theirs = socket.socketpair()
        self.sockets.append(self.trial.enter_context(ours))
        with theirs:
            options = {"stdin": theirs, "env": env, "cwd": self.trial.scratch}
            self.processes.append(self.trial.start(f"rank{rank}", self.program.command, **options))

    def plugin_report(self, rank):
        return self.trial.folder / f"plugin{rank}.jsonl"

    def _ended(self, rank):
        process = self.processes[rank]
        return Failure(f"rank {rank} exited {self.trial.wait(process)}: {last_words(process.log)}")

    def _receive(self):
        """From every rank, so that one that dies is noticed while another is waited for."""
        for ready in select.select(self.sockets, [], [], 0.2)[0]:
            rank = self.sockets.index(ready)
            try:
                data = ready.recv(1 << 20)
            except ConnectionResetError:
                data = b""
            if not data:
                raise self._ended(rank)
            self.unread[rank] += data

    def tell(self, command, number=1, ranks=None):
        for rank in ranks or self.everyone:
            try:
                self.sockets[rank].sendall(f"{command} {number}\n".encode())
            except ConnectionError:
                raise self._ended(rank) from None

    def answers(self, command, ranks=None):
        found = []
        for rank in ranks or self.everyone:
            self.trial.wait_until(
                lambda rank=rank: b"\n" in self.unread[rank] or self._receive(),
                f"rank {rank} to finish {command}",
                period=0,
            )
            line, _, self.unread[rank] = self.unread[rank].partition(b"\n")
            found.append(json.loads(line))
        return found

    def do(self, command, number=1, ranks=None):
        self.tell(command, number, ranks)
        return self.answers(f"`{command}`", ranks)

    def run(self, steps):
        """Gives the time of each step in nanoseconds, by rank 0's clock."""
        self.calls += steps
        return self.do("run", steps)[0]["steps"]

    def warm_up(self):
        """The first calls connect the ranks and load the kernels, and block the CPU for that."""
        self.do("init")
        self.run(WARM_STEPS)
        return self

    def signal(self, number, ranks=None):
        for rank in ranks or self.everyone:
            self.processes[rank].send_signal(number)

    def leave_out(self, culprit):
        """Hangs the job: one rank does not make the call that the others wait for."""
        others = [rank for rank in self.everyone if rank != culprit]
        self.do("launch", ranks=others)
        self.tell("wait", ranks=others)

        def heal():
            self.do("launch", ranks=[culprit])
            self.answers("the call, once all had made it", others)
            self.run(1)

        return heal

    def stall(self, culprit):
        """Hangs the job: all make the call, and one GPU is held in a kernel before it."""
        self.do("stall", ranks=[culprit])
        self.do("launch")
        self.tell("wait")

        def heal():
            self.signal(signal.SIGUSR1, [culprit])
            self.answers("the call, once the GPU was released")
            self.run(1)

        return heal

    def finish(self):
        for each in self.sockets:
            each.shutdown(socket.SHUT_WR)
        for rank, process in enumerate(self.processes):
            status = self.trial.wait(process)
            expect(f"rank {rank}'s exit status ({last_words(process.log)})", status, 0)
