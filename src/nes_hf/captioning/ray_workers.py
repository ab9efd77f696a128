"""A job's shards, shared among the workers of Ray Data. Their rows come back here, so they need no shared output."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from nes_hf.captioning.jobs import Job
from nes_hf.captioning.parts import Outcome, do_piece
from nes_hf.data.inputs import Piece
from nes_hf.modeling.errors import NesError, loading, require

CORES_PER_WORKER = 4  # on CPUs, past which another worker gains more than another thread


class Worker:
    """Loads the model once, and does a shard at each call. Ray shows it only its own GPU."""

    def __init__(self, job: Job, pieces: Sequence[Piece], threads: int) -> None:
        import torch

        torch.set_num_threads(threads)
        self.job, self.pieces = job, pieces

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[str]]:
        try:
            outcomes = [asdict(do_piece(self.job, self.pieces[number])) for number in batch["number"]]
        except NesError as error:  # as text, which Ray does not wrap in a traceback
            outcomes = [{"error": str(error)}]
        return {"outcome": list(map(json.dumps, outcomes))}


def _connect(address: str) -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this keeps Ray to the loopback address
    ray = require("ray", "ray")
    require("ray.data", "ray")
    here = {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "object_store_memory": 1 << 28}
    with loading(f"Ray at {address}"):
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **here if address == "local" else {})
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    return ray


def _absolute(name: Any) -> Any:
    return os.path.abspath(name) if isinstance(name, str | Path) and os.path.isdir(name) and name != "starter" else name


def do_on_ray(job: Job, pieces: Sequence[Piece], address: str, workers: int | None = None) -> Iterator[Outcome]:
    """Yield each shard's outcome as it is ready. By default there is a worker for each GPU, or for each few cores."""
    folders = {name: _absolute(job.loading[name]) for name in ("datastore", "checker") if name in job.loading}
    job, ray = replace(job, model=_absolute(job.model), loading=job.loading | folders), _connect(address)
    try:
        resources = ray.cluster_resources()
        cores, gpus = int(resources.get("CPU", 1)), int(resources.get("GPU", 0) * (job.loading.get("device") != "cpu"))
        count = min(len(pieces), workers or gpus or max(min(2, cores), cores // CORES_PER_WORKER))
        smallest = min(int(node["Resources"].get("CPU", 0)) or cores for node in ray.nodes() if node["Alive"])
        threads = max(1, min(smallest, cores // count))
        numbers = ray.data.from_items(
            [{"number": number} for number in range(len(pieces))], override_num_blocks=len(pieces)
        )
        done = numbers.map_batches(
            Worker,
            fn_constructor_args=(job, pieces, threads),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(size=count, max_tasks_in_flight_per_actor=1),
            num_cpus=min(threads, cores / count),
            num_gpus=min(1, gpus / count),
        )
        for batch in done.iter_batches(batch_size=None, prefetch_batches=0):
            for outcome in map(json.loads, batch["outcome"]):
                if "error" in outcome:
                    raise NesError(outcome["error"])
                yield Outcome(**outcome)
    finally:
        ray.shutdown()
