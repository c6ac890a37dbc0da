"""Ray Train and Ray Jobs. This is the only package that imports ray, and only a job that needs it does."""

import os
import sys
from importlib.util import find_spec

from scalegcl.base.errors import InputError


def in_cluster() -> bool:
    """Whether this process is a Ray job or driver. An http:// RAY_ADDRESS only says where to submit jobs."""
    address = os.environ.get("RAY_ADDRESS", "")
    ray = sys.modules.get("ray")
    connected = ray is not None and ray.is_initialized()
    return connected or (address not in ("", "local") and not address.startswith(("http://", "https://")))


def require_ray() -> None:
    """Say how to install Ray, if it is missing."""
    if find_spec("ray") is None:
        raise InputError('Workers and jobs need Ray. In a checkout of scalegcl, run: pip install ".[ray]"')
