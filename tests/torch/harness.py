"""A rank's side of torch_rig.py: it joins the rig's node, and a thread answers the job's orders."""

import ctypes
import faulthandler
import json
import mmap
import os
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Listener
from pathlib import Path

folder = Path(sys.argv[1])
config = json.loads((folder / "config.json").read_text())
sys.path.append(config["scripts"])

from rig_state import Control  # noqa: E402

PR_SET_PDEATHSIG = 1
GATES = {"load": 1, "init": 2, "run": 4}
RANK_VARIABLES = {"torchrun": "RANK", "slurm": "SLURM_PROCID", "mpi": "OMPI_COMM_WORLD_RANK"}

native = ctypes.CDLL(None)
with open(folder / "control", "r+b") as file:
    control = Control.from_buffer(mmap.mmap(file.fileno(), ctypes.sizeof(Control)))
ranks = config["ranks"]
rank = local_rank = state = _arguments = None

# The present orders. `fault` strikes rank `culprit` in the step numbered `fault_step`.
orders = {"workload": None, "limit": 0, "end": False, "fault_step": -1, **config["orders"]}
step = -1
_changed = threading.Condition()
_requests = {}


def request(function):
    """Lets the job call this function, on the thread that answers it."""
    _requests[function.__name__] = function
    return function


def join(spawned):
    """Comes before `import torch`, so that PyTorch finds NCCL ready and the GPUs counted."""
    global rank, local_rank, state, _arguments
    native.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if spawned is None:
        rank = int(os.environ[RANK_VARIABLES[config["launcher"]]])
    else:
        rank = int(os.environ["NODE_RANK"]) * config["gpus"] + spawned
    local_rank = rank % config["gpus"]
    extra = config["env"][rank]
    if spawned is None and not extra.items() <= os.environ.items():
        # Started again, so that /proc/PID/environ has them too.
        os.execve(sys.executable, sys.orig_argv, os.environ | extra)

    faulthandler.enable()
    _arguments = (ctypes.c_char_p * (len(config["rig"]) + 1))(*map(str.encode, config["rig"]))
    native.rank_join(rank, len(config["rig"]), _arguments)
    os.environ.update(config["network"] | extra)
    state = control.ranks[rank]
    listener = Listener(str(folder / f"rank{rank}"))
    threading.Thread(target=_answer, args=[listener], name="harness", daemon=True).start()
    state.pid = os.getpid()
    reach("load")


def reach(gate):
    state.reached |= GATES[gate]


def rendezvous():
    """What a script tells init_process_group() when no torchrun has set the variables for it."""
    if config["launcher"] == "torchrun":
        return {}
    return {"init_method": f"tcp://{config['master']}", "rank": rank, "world_size": ranks}


def steps():
    """Gives each step's workload, once the job allows that step."""
    global step
    while True:
        with _changed:
            _changed.wait_for(lambda: state.called < orders["limit"] or orders["end"])
            if state.called >= orders["limit"]:
                return
            step = state.called
            state.called += 1
        yield orders["workload"]


def step_done():
    state.completed += 1


def _answer(listener):
    while True:
        with listener.accept() as connection:
            name, arguments = connection.recv()
            try:
                connection.send((None, _requests[name](*arguments)))
            except Exception:
                connection.send((traceback.format_exc(), None))


@request
def order(changes):
    with _changed:
        orders.update(changes)
        _changed.notify()


@request
def halt():
    """Begins no further step, and gives the number begun."""
    with _changed:
        orders["limit"] = state.called
        return state.called


@request
def python_stack():
    frame = sys._current_frames()[threading.main_thread().ident]
    return [
        {"function": each.f_code.co_name, "file": each.f_code.co_filename, "line": line}
        for each, line in traceback.walk_stack(frame)
    ]
