"""A job's shards, shared among the workers of Ray Data. Their rows come back here, so they need no shared output."""

import logging
import os
import pickle
import re
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from nes_hf.captioning.jobs import Job
from nes_hf.captioning.tasks import Result, Task, do_task
from nes_hf.modeling.errors import NesError, reason_for, require

CORES_PER_WORKER = 4  # on CPUs, past which another worker gains more than another thread
RETRIES = 2  # of a shard whose worker died
_SETTINGS = re.compile(r"(NES_HF|HF|TRANSFORMERS|DATASETS|FSSPEC|AWS|AZURE|GOOGLE|GCSFS)_")
_SECRETS = re.compile(r"TOKEN|SECRET|KEY|PASSWORD|CONNECTION|^FSSPEC")


class Worker:
    """Loads the model once, and does a shard at each call. Ray shows it only its own GPU."""

    def __init__(self, job: Job, threads: int, environment: dict[str, str]) -> None:
        import fsspec.config
        import torch

        os.environ.update(environment)
        fsspec.config.set_conf_env(fsspec.config.conf)
        torch.set_num_threads(threads)
        self.job = job

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[bytes]]:
        try:
            results: Any = [result for task in batch["task"] for result in do_task(self.job, pickle.loads(task))]
        except Exception as error:  # as text, which Ray does not wrap in a traceback
            results = reason_for(error)
        return {"results": [pickle.dumps(results)]}


def _settings(secret: bool) -> dict[str, str]:
    """A cluster's workers inherit no environment. Ray writes a `runtime_env` into its logs, so secrets go apart."""
    ours = (name for name in os.environ if _SETTINGS.match(name))
    return {name: os.environ[name] for name in ours if bool(_SECRETS.search(name) or "@" in os.environ[name]) == secret}


def _connect(address: str) -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    options: dict[str, Any] = {"runtime_env": {"env_vars": _settings(secret=False)}}
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this keeps Ray to the loopback address
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # or Ray would write one into ~/.ray
        options = {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "object_store_memory": 1 << 28}
    ray = require("ray", "ray")
    require("ray.data", "ray")
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except ray.exceptions.AuthenticationError as error:
        raise NesError(
            f"Ray at {address} needs its token. Copy ~/.ray/auth_token from the head to this machine, "
            "or set RAY_AUTH_TOKEN."
        ) from error
    except Exception as error:
        raise NesError(f"Cannot reach Ray at {address}: {reason_for(error)}") from error
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.max_errored_blocks = -1  # so that a shard which kills its workers costs only itself
    return ray


def _absolute(name: Any) -> Any:
    return os.path.abspath(name) if isinstance(name, str | Path) and os.path.isdir(name) and name != "starter" else name


def do_on_ray(job: Job, tasks: Sequence[Task], address: str, workers: int | None = None) -> Iterator[Result]:
    """Yield each shard's results as it is ready. By default there is a worker for each GPU, or for each few cores."""
    if not tasks:
        return
    folders = {name: _absolute(job.loading[name]) for name in ("datastore", "checker") if name in job.loading}
    job, ray = replace(job, model=_absolute(job.model), loading=job.loading | folders), _connect(address)
    try:
        resources = ray.cluster_resources()
        cores, gpus = int(resources.get("CPU", 1)), int(resources.get("GPU", 0) * (job.loading.get("device") != "cpu"))
        count = min(len(tasks), workers or gpus or max(min(2, cores), cores // CORES_PER_WORKER))
        smallest = min(int(node["Resources"].get("CPU", 0)) or cores for node in ray.nodes() if node["Alive"])
        threads = max(1, min(smallest, cores // count))
        items = ray.data.from_items([{"task": pickle.dumps(task)} for task in tasks], override_num_blocks=len(tasks))
        done = items.map_batches(
            Worker,
            fn_constructor_args=(job, threads, _settings(secret=True)),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(size=count, max_tasks_in_flight_per_actor=1),
            num_cpus=min(threads, cores / count),
            num_gpus=min(1, gpus / count),
            max_task_retries=RETRIES,
        )
        left = {task.part: task for task in tasks}
        for batch in done.iter_batches(batch_size=None, prefetch_batches=0):
            for results in map(pickle.loads, batch["results"]):
                if isinstance(results, str):
                    raise NesError(results)
                del left[results[0].part]
                yield from results
        for task in left.values():
            damage = f"Its worker died {RETRIES + 1} times, perhaps for lack of memory."
            yield Result(task.part, task.source, is_last=True, damage=damage)
    finally:
        ray.shutdown()
