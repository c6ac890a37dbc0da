"""Joining the cluster that we are in, or starting a private one on loopback."""

import logging
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from scalegcl.base.errors import InputError, first_line
from scalegcl.base.progress import say
from scalegcl.distributed import in_cluster
from scalegcl.machine.host import host_cores
from scalegcl.storage.location import cache_root

CONNECT_SECONDS = 10
OBJECT_STORE_BYTES = 100 * 2**20  # Only small messages go through it.
PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this keeps a node on loopback everywhere.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_worker_niceness": "0",  # By default any other process starves the workers.
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


def _listening(address: str) -> bool:
    host, _, port = address.removeprefix("ray://").rpartition(":")
    with suppress(OSError, ValueError), socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS):
        return True
    return False


def _started_here() -> str | None:
    """The cluster that `ray start` joined this machine to, if it is still up."""
    record = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()) / "ray" / "ray_current_cluster"
    address = record.read_text().strip() if record.is_file() else None
    return address if address and _listening(address) else None


def _forget_token() -> None:
    """Ray keeps the first token that a process reads, and would offer it to every later cluster."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _private_cluster(workers: int) -> Iterator[None]:
    def mute_cleaner() -> None:  # Nested, so that it travels by value and Ray's own actors need not import torch.
        """Without a dashboard, Ray Train's cleaner warns every second. It has no work on a cluster that we end."""
        logging.getLogger("ray.train.v2._internal.execution.controller.placement_group_cleaner").setLevel(logging.ERROR)

    for_workers = {"HOME": str(Path.home()), "SCALEGCL_CACHE": str(cache_root())}
    with tempfile.TemporaryDirectory() as home, patch.dict(os.environ, PRIVATE):
        os.environ.pop("RAY_ADDRESS", None)
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        import ray

        say("Starting a local Ray on loopback")
        _forget_token()
        # Ray asks the cloud's metadata service where it runs, unless its home has this file.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        with patch.dict(os.environ, HOME=home), patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
            ray.init(
                "local",
                num_cpus=max(workers, host_cores()),
                object_store_memory=OBJECT_STORE_BYTES,
                include_dashboard=False,
                logging_level=logging.ERROR,
                runtime_env={"env_vars": for_workers, "worker_process_setup_hook": mute_cleaner},
            )
        try:
            yield
        finally:
            ray.shutdown()
            _forget_token()


@contextmanager
def connection(workers: int) -> Iterator[None]:
    address = os.environ.get("RAY_ADDRESS", "auto") if in_cluster() else _started_here()
    if address is None:
        with _private_cluster(workers):
            yield
        return

    import ray

    with ExitStack() as stack:
        if not ray.is_initialized():
            advice = "Start the cluster, or unset RAY_ADDRESS to run on this machine."
            if address != "auto" and not _listening(address):
                raise InputError(f"No Ray cluster answers at {address}. {advice}")
            _forget_token()
            try:
                ray.init(address, logging_level=logging.ERROR)
            except ray.exceptions.AuthenticationError:
                raise InputError(f"The Ray cluster at {address} needs its token. Set RAY_AUTH_TOKEN.") from None
            except ConnectionError as error:
                raise InputError(f"Cannot join the Ray cluster at {address}: {first_line(error)} {advice}") from error
            stack.callback(ray.shutdown)
        yield


def capacity() -> dict[str, float]:
    """The most of each resource that the cluster can have, counting what its autoscaler may add."""
    import ray
    from ray._private.state import state

    now, limits = ray.cluster_resources(), state.get_max_resources_from_cluster_config() or {}
    return {name: max(now.get(name, 0), limits.get(name, 0)) for name in ("CPU", "GPU")}
