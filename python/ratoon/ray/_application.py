"""The server as a Ray Serve application."""

import os
import re
from typing import Any

from ray import serve
from ray.serve.config import BackpressureConfig, RequestRouterConfig

from ratoon import InputError
from ratoon._options import DEFAULT_MODEL, Path
from ratoon.ray._gateway import Gateway
from ratoon.ray._placement import require_count, worker_options
from ratoon.ray._replica import Replica
from ratoon.ray._server import KEY_VARIABLE, server_flags

_ROUTER = "ray.serve.experimental.consistent_hash_router.ConsistentHashRouter"
# As in `ratoon serve`.
_MAX_RUNNING = 64
_LIMITS = {"max_queue": 256, "max_connections": 512, "max_body_mb": 32, "client_timeout": 30}


def application(
    *,
    model: Path = DEFAULT_MODEL,
    replicas: int = 1,
    num_cpus: int = 1,
    num_gpus: float = 0,
    api_key: str | None = None,
    **options: Any,
) -> serve.Application:
    """Replicas of `ratoon serve`, for `ray.serve.run`. A conversation goes to the one that holds its prefix.

    Each replica reserves `num_cpus` and `num_gpus`. `api_key` defaults to this process's RATOON_API_KEY.
    `options` are the flags of `ratoon serve` as keywords, such as `cache_mb=2048`.
    """
    require_count("replicas", replicas)
    if options.keys() & {"host", "port"}:
        raise TypeError(
            "the host and the port are Ray Serve's: pass them to ray.serve.start(http_options=...)"
        )
    key = os.environ.get(KEY_VARIABLE) if api_key is None else api_key
    if key is not None and not re.fullmatch("[!-~]+", key):
        source = KEY_VARIABLE if api_key is None else "api_key"
        raise InputError(f"{source}: must be printable ASCII without spaces, and not empty")
    flags = server_flags(worker_options(options | {"model": model}, num_cpus, num_gpus))
    limits = {name: float(options.get(name) or usual) for name, usual in _LIMITS.items()}

    servers = serve.deployment(
        Replica,
        num_replicas=replicas,
        ray_actor_options={"num_cpus": num_cpus, "num_gpus": num_gpus},
        # Ray hashes a key to a replica, and passes on to the next when that one is full.
        request_router_config=RequestRouterConfig(
            request_router_class=_ROUTER,  # type: ignore[arg-type]
            request_router_kwargs={"num_fallback_replicas": replicas - 1},
        ),
        max_ongoing_requests=_MAX_RUNNING,
        max_queued_requests=int(limits["max_queue"]),
        # A dead server keeps its conversations until three checks have failed.
        health_check_period_s=1,
        # A model that does not load will not load the next time.
        max_constructor_retry_count=1,
        graceful_shutdown_timeout_s=float(options.get("drain_timeout") or 20),
    )
    gateway = serve.deployment(
        Gateway,
        num_replicas=replicas,
        ray_actor_options={"num_cpus": 0},
        max_ongoing_requests=int(limits["max_connections"]),
        max_queued_requests=int(limits["max_queue"]),
        backpressure_config=BackpressureConfig(status_code=429, retry_after_s=1),
    )
    max_body = int(limits["max_body_mb"]) << 20
    return gateway.bind(servers.bind(flags, key), key is not None, max_body, limits["client_timeout"])
