"""Joins the other processes of a run, by an address or through Slurm."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from dyna_cpm.core.errors import UserError

HEARTBEAT_SECONDS = 30
FIRST_PORT, PORTS = 61_440, 4096


class Place(NamedTuple):
    coordinator: str
    processes: int
    process_id: int
    gpus: list[int] | None = None
    """Of those that it can see; by default, all."""


def join(coordinator: str, processes: int | None, process_id: int | None) -> None:
    """Waits for the others. The first process listens on its address, and on no other."""
    if coordinator == "slurm" and "SLURM_STEP_NODELIST" in os.environ:
        place = slurm_place(os.environ)
    elif re.fullmatch(r".+:\d+", coordinator) and process_id in range(processes or 0):
        place = Place(coordinator, processes or 0, process_id or 0)
    else:
        raise UserError(
            "--coordinator must be slurm, in a job started by srun, or else HOST:PORT with "
            "--processes N and a --process-id from 0 to N - 1."
        )
    import jax

    if jax.distributed.is_initialized():
        return
    try:
        jax.distributed.initialize(
            *place,
            cluster_detection_method="deactivate",
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
            coordinator_bind_address=place.coordinator,
        )
    except (RuntimeError, ValueError) as error:
        raise UserError(f"--coordinator {coordinator}: {str(error).splitlines()[0]}") from None


def slurm_place(job: Mapping[str, str]) -> Place:
    """JAX's own detection gives each task one GPU, however few tasks there are."""
    # Nodes are listed as in gpu[01-04,07],other, and tasks for each as in 2(x3),1.
    host = re.sub(r"\[(\d+).*?\]", r"\1", job["SLURM_STEP_NODELIST"]).split(",")[0]
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", job.get("SLURM_STEP_TASKS_PER_NODE", "1"))
    tasks = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
    visible, gpus = len(job.get("CUDA_VISIBLE_DEVICES", "").split(",")), None
    if visible > 1 and "SLURM_GPUS_PER_TASK" not in job:
        here = tasks[int(job["SLURM_NODEID"])]
        if visible % here:
            raise UserError(f"{here} tasks cannot share {visible} GPUs. Start one for each GPU.")
        gpus = list(range(int(job["SLURM_LOCALID"]), visible, here))
    port = FIRST_PORT + int(job["SLURM_JOB_ID"]) % PORTS
    return Place(f"{host}:{port}", int(job["SLURM_NTASKS"]), int(job["SLURM_PROCID"]), gpus)
