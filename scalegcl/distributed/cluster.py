"""Joining the cluster that we are in, or starting a private one on loopback."""

import json
import logging
import os
import re
import secrets
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from scalegcl.base.errors import InputError, ScaleGCLError, first_line
from scalegcl.base.progress import say
from scalegcl.distributed import in_cluster
from scalegcl.machine.host import host_cores
from scalegcl.storage.cache import cache_root

CONNECT_SECONDS = 10
REPORT_SECONDS = 15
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
    address = None
    if record.is_file():
        address = record.read_text().strip()
    if address and _listening(address):
        return address
    return None


def _forget_token() -> None:
    """Make Ray forget its token.

    Ray keeps the first token that a process reads, and would offer it to every later cluster.
    """
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _starting() -> Iterator[None]:
    try:
        yield
    except ScaleGCLError:
        raise
    except Exception as error:  # Ray raises a bare one when its processes time out.
        raise ScaleGCLError(
            f"Ray did not start: {first_line(error)} Run the same command again when the machine is less busy."
        ) from error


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
        with (
            _starting(),
            patch.dict(os.environ, HOME=home),
            patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        ):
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
    """Connect to the cluster that we are in, or to a private one that lasts for the block."""
    address: str | None
    if in_cluster():
        address = os.environ.get("RAY_ADDRESS", "auto")
    else:
        address = _started_here()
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


def can_grow() -> bool:
    """Whether an autoscaler may add nodes. Ray does not say how many, or of what kind."""
    from ray.autoscaler.v2.sdk import get_cluster_resource_state
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    client = internal_kv_get_gcs_client()
    if is_autoscaler_v2(fetch_from_server=True):
        return any(node.instance_id for node in get_cluster_resource_state(client).node_states)
    # Version 1 reports on every cluster. Where it only looks on, it makes up a type for each node from its id.
    for _ in range(REPORT_SECONDS):
        report = json.loads(client.internal_kv_get(b"__autoscaling_status", None) or "{}")
        kinds = report.get("autoscaler_report", {}).get("active_nodes")
        if kinds:
            return not all(re.fullmatch("node_[0-9a-f]{56}", kind) for kind in kinds)
        time.sleep(1)
    return True


def capacity() -> dict[str, float]:
    """The CPUs and GPUs that the cluster has now."""
    import ray

    return {name: ray.cluster_resources().get(name, 0) for name in ("CPU", "GPU")}
