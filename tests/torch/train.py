"""The trainer that every rank runs: train.py FOLDER, where torch_rig.py keeps the job's files."""

import gc
import os
import time

import faults
import harness


def train(workloads):
    for name in harness.steps():
        workloads.get(name).step()
        harness.step_done()
        time.sleep(harness.config["pause"])


def main(local_rank=None):
    gc.set_threshold(200_000)  # saves a fifth of the time that PyTorch's imports take
    harness.join(local_rank)
    if faults.strikes("late-import"):
        with faults.until_healed():
            time.sleep(faults.FOR_EVER)  # fault: late-import

    import torch
    import torch.distributed as dist
    import workloads

    torch.cuda.set_device(workloads.gpu)
    if faults.strikes("late-init"):
        with faults.until_healed():
            time.sleep(faults.FOR_EVER)  # fault: late-init
    harness.reach("init")
    dist.init_process_group(
        "nccl",
        timeout=workloads.timeout(),
        device_id=None if harness.config["lazy"] else workloads.gpu,
        **harness.rendezvous(),
    )
    harness.reach("run")
    try:
        train(workloads)
    finally:
        if not faults.is_planted("uncaught"):
            dist.destroy_process_group()  # fault: exception


if __name__ == "__main__":
    if harness.config["launcher"] == "spawn":
        import torch.multiprocessing

        torch.multiprocessing.spawn(main, nprocs=int(os.environ["GPUS_PER_NODE"]))
    else:
        main()
