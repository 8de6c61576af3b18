"""Runs real PyTorch jobs on the rig's nodes, for the tests, the demo and the benchmarks.

    with Job(ranks=4, gpus=2) as job:           # two nodes, with a torchrun on each
        job.run("ddp", steps=3)                 # then the ranks rest until the next order
        with job.fault("sleep", rank=3) as planted:     # the job is stuck inside the block
            planted.frame                       # the function, file and line that rank 3 is in
            job.flight_record(0)                # PyTorch's own account
        job.start("mesh")                       # healed; it now runs until stop()

The trainer is tests/torch/train.py. Its workloads are in workloads.py and models.py beside it, and
torch_faults.py lists the faults. `make torch-rig` builds the stand-ins: docs/dev/pytorch-rig.md.
"""

import contextlib
import ctypes
import json
import mmap
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any

import rig
import torch_install
import torch_nodes
from rig_state import Control
from tool import ROOT, Record, wait_until
from torch_faults import FAULTS, TRAINER, Frame, marked_frame

TIMEOUT = 300.0
MASTER_PORT = 29500
JOB_ID = "4242"
ENDLESS = 1 << 60
# With fewer channels and unwritten buffers, a communicator is quick to make and small.
RIG_DEFAULTS: dict[str, Any] = {"sparse": True, "channels": 2}


@dataclass(frozen=True)
class Planted:
    """A fault that has struck. `frame` is the innermost of the trainer's own in the culprit."""

    name: str
    rank: int
    pid: int
    frame: Frame


def children(pid: int) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for path in Path(f"/proc/{pid}/task").glob("*/children"):
            found += map(int, path.read_text().split())
    return found


def _family(pid: int) -> list[int]:
    return [pid, *(member for child in children(pid) for member in _family(child))]


class Job:
    """A running job, which leaving the `with` block kills. It needs root.

    `ranks` fill nodes of `gpus` each. `launcher` is "torchrun" (one agent a node), "slurm" or
    "mpi" (a process for each rank, with that launcher's variables only), or "spawn" (a parent a
    node, which calls mp.spawn). `timeout` is init_process_group's, in seconds, and `lazy` gives it
    no device. `env` is for all processes, and `rank_env` maps a rank to more. `late` is a fault of
    the start and its rank, such as ("late-init", 0). `pause` is the seconds between steps.
    `prefix` goes before each launcher. Other keywords are the rig's, such as `nics=0`.

    It returns once each rank has its process, which is before most have imported torch.
    """

    def __init__(
        self,
        version: str = torch_install.DEFAULT,
        ranks: int = 4,
        gpus: int = 2,
        launcher: str = "torchrun",
        timeout: float = 600,
        lazy: bool = False,
        env: Mapping[str, str] | None = None,
        rank_env: Mapping[int, Mapping[str, str]] | None = None,
        late: tuple[str, int] | None = None,
        pause: float = 0.02,
        prefix: Sequence[object] = (),
        **options: Any,
    ) -> None:
        self.installation = torch_install.install(version)
        self.version, self.ranks, self.gpus = version, ranks, min(gpus, ranks)
        self.nodes, spare = divmod(ranks, self.gpus)
        assert not spare, "the ranks must fill their nodes"
        self.launchers: list[list[subprocess.Popen[bytes]]] = []
        self.pids: list[int] = []
        self.is_spent = False  # a fault that does not heal has struck
        self._steps = 0
        self._pidfds: list[int] = []
        self._last_output = ""
        self._cleanup = contextlib.ExitStack()
        self.folder = Path(tempfile.mkdtemp(prefix="torch-rig-"))
        options = RIG_DEFAULTS | options | {"ranks": ranks, "gpus": self.gpus, "state": self.folder}
        config = {
            "ranks": ranks,
            "gpus": self.gpus,
            "launcher": launcher,
            "timeout": timeout,
            "lazy": lazy,
            "pause": pause,
            "master": f"{torch_nodes.address(0)}:{MASTER_PORT}",
            "env": [{**(env or {}), **(rank_env or {}).get(rank, {})} for rank in range(ranks)],
            "network": {"NCCL_SOCKET_IFNAME": torch_nodes.INTERFACE},
            "orders": dict(zip(("fault", "culprit"), late or (None, None), strict=True)),
            "rig": rig.command(self.installation.nccl, None, **options),
            "scripts": str(ROOT / "scripts"),
        }
        try:
            (self.folder / "config.json").write_text(json.dumps(config))
            os.mkfifo(self.folder / "shard-0412.bin")
            self._start_keeper(rig.command(self.installation.nccl, None, **options)[1:])
            self.network = torch_nodes.Network(self.nodes)
            self._cleanup.callback(self.network.close)
            for node in range(self.nodes):
                self._launch(node, launcher, prefix, env or {})
            self._wait_all(lambda state: state.pid, "the ranks to start")
            self.pids = [state.pid for state in self._states()]
            self._pidfds = [os.pidfd_open(pid) for pid in self.pids]
        except BaseException:
            self.close()
            raise

    def _start_keeper(self, arguments: list[str]) -> None:
        with open(self.folder / "control", "w+b") as file:
            file.truncate(ctypes.sizeof(Control))
            self._control = Control.from_buffer(mmap.mmap(file.fileno(), 0))
        command = [str(torch_install.STAND_INS / "keeper"), *arguments]
        keeper = self._cleanup.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
        self._cleanup.callback(keeper.kill)
        wait_until(lambda: self._control.mirrored_size or keeper.poll(), "the nodes' files")
        assert self._control.mirrored_size == ctypes.sizeof(Control), "run `make torch-rig`"

    def _processes(self, node: int, launcher: str) -> list[tuple[list[object], dict[str, object]]]:
        """The arguments to Python and the variables of each process that is started on a node."""
        script: list[object] = [TRAINER / "train.py", self.folder]
        if launcher == "torchrun":
            place = [f"--nnodes={self.nodes}", f"--node-rank={node}", f"--rdzv-id={JOB_ID}"]
            master = [f"--master-addr={torch_nodes.address(0)}", f"--master-port={MASTER_PORT}"]
            torchrun = self.installation.folder / "bin/torchrun"
            logs = f"--log-dir={self.folder}/torchrun"
            return [
                ([torchrun, *place, f"--nproc-per-node={self.gpus}", *master, logs, *script], {})
            ]
        if launcher == "spawn":
            return [(script, {"NODE_RANK": node, "GPUS_PER_NODE": self.gpus})]
        names = {
            "slurm": "SLURM_PROCID SLURM_LOCALID SLURM_NTASKS SLURM_JOB_ID",
            "mpi": "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_LOCAL_RANK OMPI_COMM_WORLD_SIZE "
            "PMIX_NAMESPACE",
        }[launcher].split()
        return [
            (script, dict(zip(names, (rank, rank % self.gpus, self.ranks, JOB_ID), strict=True)))
            for rank in self.node_ranks(node)
        ]

    def _launch(
        self, node: int, launcher: str, prefix: Sequence[object], env: Mapping[str, str]
    ) -> None:
        self.launchers.append([])
        for arguments, variables in self._processes(node, launcher):
            settings = self.installation.environment | {"TORCH_FR_DUMP_TEMP_FILE": self._dump_stem}
            assignments = [f"{name}={value}" for name, value in (settings | variables).items()]
            command = [
                *self.network.enter(node), "setpriv", "--pdeathsig=KILL", *prefix,
                "env", *assignments, sys.executable, *arguments,
            ]  # fmt: skip
            with open(self.folder / "output", "ab") as output:
                self.launchers[node].append(
                    subprocess.Popen(
                        list(map(str, command)), stdin=subprocess.DEVNULL, stdout=output,
                        stderr=output, env={**os.environ, **env},
                    )
                )  # fmt: skip

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Kills whatever still runs."""
        running = [each for node in self.launchers for each in node if each.poll() is None]
        for pid in [pid for each in running for pid in _family(each.pid)]:
            with contextlib.suppress(ProcessLookupError):
                self._pidfds.append(os.pidfd_open(pid))
        for pidfd in self._pidfds:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(pidfd, signal.SIGKILL)
        for each in running:
            each.wait()
        while self._pidfds:
            select.select([pidfd := self._pidfds.pop()], [], [], TIMEOUT)
            os.close(pidfd)
        self._cleanup.close()
        self._last_output, self.is_spent = self.output(), True
        shutil.rmtree(self.folder, ignore_errors=True)

    # Processes and nodes

    def output(self) -> str:
        """Standard output and error so far, of all launchers and ranks."""
        path = self.folder / "output"
        return path.read_text(errors="replace") if path.exists() else self._last_output

    def node_ranks(self, node: int) -> range:
        return range(node * self.gpus, (node + 1) * self.gpus)

    def node_pids(self, node: int) -> list[int]:
        """Those of the node's ranks that are alive."""
        return [self.pids[rank] for rank in self.node_ranks(node) if self.is_alive(rank)]

    def launcher_pids(self, node: int) -> list[int]:
        """The node's torchrun or parent of mp.spawn; with the other launchers, its ranks."""
        return [each.pid for each in self.launchers[node] if each.poll() is None]

    def node_folder(self, node: int) -> Path:
        return self.folder / f"node{node}"

    def on_node(self, node: int) -> list[str]:
        """A prefix for a command that is to see this node's files and host name."""
        return [str(rig.ON_NODE), str(self.node_folder(node))]

    def is_alive(self, rank: int) -> bool:
        return not select.select([self._pidfds[rank]], [], [], 0)[0]

    def kill(self, rank: int) -> None:
        """Kills a rank. Its torchrun then ends the node's other ranks."""
        self.is_spent = True
        signal.pidfd_send_signal(self._pidfds[rank], signal.SIGKILL)
        wait_until(lambda: not self.is_alive(rank), f"rank {rank} to die")

    # Waiting

    def _states(self) -> list[Any]:
        return list(self._control.ranks[: self.ranks])

    def steps(self) -> list[int]:
        """How many steps each rank has completed, of all workloads."""
        return [state.completed for state in self._states()]

    def wait(self, condition: Callable[[], object], what: str, timeout: float = TIMEOUT) -> None:
        """Waits for the condition. It fails if a process ends first, unless the job is spent."""

        def check() -> object:
            ended = any(each.poll() is not None for node in self.launchers for each in node)
            if not (result := condition()) and ended and not self.is_spent:
                raise AssertionError(f"the job ended before {what}:\n{self.output()}")
            return result

        try:
            wait_until(check, what, timeout)
        except TimeoutError as error:
            raise TimeoutError(f"{error}: steps {self.steps()}\n{self.output()}") from None

    def _wait_all(self, test: Callable[[Any], object], what: str) -> None:
        self.wait(lambda: all(map(test, self._states())), what)

    def wait_ready(self) -> None:
        """Waits until every rank has returned from init_process_group()."""
        self._wait_all(lambda state: state.reached & rig.GATES["run"], "init_process_group")

    def wait_gone(self, grace: float = 1) -> None:
        """Waits until every process has ended.

        Like srun, it ends the other launchers once `grace` seconds have passed since the first.
        """
        self.is_spent = True
        launchers = [each for node in self.launchers for each in node]
        self.wait(lambda: any(each.poll() is not None for each in launchers), "its end", 120)
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: None not in [each.poll() for each in launchers], "the rest", grace)
        for each in launchers:
            each.terminate()
            each.wait(TIMEOUT)
        self.wait(lambda: not any(map(self.is_alive, range(self.ranks))), "the ranks to end")

    def wait_for(self, steps: int) -> None:
        """Waits until every rank has completed this many steps in all."""
        self._wait_all(lambda state: state.completed >= steps, f"step {steps}")

    def wait_stuck(self, quiet: float = 0.5) -> None:
        """Waits until no GPU has moved data, and no main thread left its line, for so long."""
        last, since = None, 0.0

        def halted() -> bool:
            nonlocal last, since
            now: list[object] = [(state.completed, state.moves) for state in self._states()]
            for rank in range(self.ranks):
                with contextlib.suppress(OSError, EOFError):  # it has died
                    now.append(self.python_stack(rank))
            if now != last:
                last, since = now, time.monotonic()
            time.sleep(0.05)
            return time.monotonic() - since > quiet

        self.wait(halted, "the job to get stuck")

    # Orders

    def _ask(self, rank: int, request: str, *arguments: object) -> Any:
        with Client(str(self.folder / f"rank{rank}")) as connection:
            connection.send((request, arguments))
            if not connection.poll(TIMEOUT):
                raise TimeoutError(f"rank {rank} does not answer {request}:\n{self.output()}")
            error, answer = connection.recv()
        assert not error, error
        return answer

    def ask_all(self, request: str, *arguments: object) -> list[Any]:
        return [self._ask(rank, request, *arguments) for rank in range(self.ranks)]

    def _allow(self, limit: int, **orders: object) -> None:
        self._steps = limit
        self.ask_all("order", {"limit": limit, **orders})

    def stop(self) -> None:
        """Brings all ranks to rest after the same step."""
        if self._steps == ENDLESS:
            self._allow(max(self.ask_all("halt")))
        self.wait_for(self._steps)

    def run(self, workload: str, steps: int = 1) -> None:
        """Runs so many steps and waits for them. A wrong result ends the job, and fails this."""
        self.stop()
        self._allow(self._steps + steps, workload=workload)
        self.stop()

    def order(self, workload: str) -> None:
        """Allows one more step, and does not wait for it."""
        self._allow(self._steps + 1, workload=workload)

    def start(self, workload: str) -> None:
        """Runs one step, and then lets the job run on until the next order."""
        self.run(workload)
        self._allow(ENDLESS)

    def steps_done(self) -> int:
        """Of a job that has been stopped."""
        return self._steps

    def set_orders(self, **orders: object) -> None:
        """For the workloads to read, from their next step on."""
        self.ask_all("order", orders)

    def set_timeout(self, seconds: float) -> None:
        """Changes PyTorch's timeout of the groups that exist, for their calls from now on."""
        self.wait_ready()
        self.ask_all("set_timeout", seconds)

    def finish(self) -> None:
        """Lets the ranks destroy their groups and exit, and asserts that all ended well."""
        self.stop()
        self.is_spent = True
        for rank in range(self.ranks):
            with contextlib.suppress(EOFError):  # it may exit before it answers
                self._ask(rank, "order", {"end": True})
        statuses = [each.wait(TIMEOUT) for node in self.launchers for each in node]
        assert not any(statuses), f"the job exited {statuses}:\n{self.output()}"

    # Faults

    def plant(self, name: str, rank: int, workload: str | None = None, warm: int = 1) -> Planted:
        """Runs `warm` healthy steps and one with the fault, and waits until the job is stuck."""
        self.strike(name, rank, workload, warm)
        return self.wait_struck(name, rank)

    def strike(self, name: str, rank: int, workload: str | None = None, warm: int = 1) -> None:
        """The same without the wait, for a fault that ends the job."""
        self.run(workload or FAULTS[name].workload or "", warm)
        self._control.struck = 0
        self.is_spent |= not FAULTS[name].heals
        # One more is allowed, so that ranks that the faulty step does not hold wait in the next.
        self._allow(self._steps + 2, fault=name, culprit=rank, fault_step=self._steps)

    def wait_struck(self, name: str, rank: int) -> Planted:
        """Waits until the culprit is at the fault's line and the others have come to a halt."""
        frame = marked_frame(name)
        self.wait(lambda: self._control.struck, f"the fault {name}")
        others = self._states()[:rank] + self._states()[rank + 1 :]
        self.wait(lambda: all(each.reached & rig.GATES["init"] for each in others), "the imports")
        self.wait(lambda: not self.is_alive(rank) or frame in self.python_stack(rank), str(frame))
        self.wait_stuck()
        return Planted(name, rank, self.pids[rank], frame)

    def heal(self) -> None:
        """Ends the planted fault, and waits until the ranks have completed their steps."""
        self.ask_all("heal")
        self.wait_ready()
        self.stop()

    @contextlib.contextmanager
    def fault(self, name: str, rank: int, workload: str | None = None) -> Iterator[Planted]:
        """Plants a fault for the time of the block. One that does not heal leaves the job spent."""
        try:
            planted = self.plant(name, rank, workload)
        except BaseException:
            self.is_spent = True
            raise
        try:
            yield planted
        finally:
            if not self.is_spent:
                self.is_spent = True
                self.heal()
                self.is_spent = False

    # The truth

    def python_stack(self, rank: int) -> list[Frame]:
        """The main thread's frames, innermost first, as the interpreter itself gives them."""
        frames: list[Frame] = self._ask(rank, "python_stack")
        return frames

    def groups(self, rank: int) -> list[Record]:
        """The `name`, `description` and global `ranks` of each group that the rank is in."""
        found: list[Record] = self._ask(rank, "groups")
        return found

    def flight_record(self, rank: int) -> Record:
        """The rank's Flight Recorder dump, made now: `entries`, `pg_config`, `pg_status`."""
        record: Record = self._ask(rank, "flight_record")
        return record

    @property
    def _dump_stem(self) -> str:
        return str(self.folder / "flight_record_")

    def timeout_dumps(self) -> dict[int, Path]:
        """The Flight Recorder dumps that PyTorch has written by itself, by rank."""
        paths = {rank: Path(f"{self._dump_stem}{rank}") for rank in range(self.ranks)}
        return {rank: path for rank, path in paths.items() if path.exists()}
