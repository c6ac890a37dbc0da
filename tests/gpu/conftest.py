import pytest

from scalegcl.base.settings import ResourceSettings
from scalegcl.machine import gpus


@pytest.fixture
def pretend_device(pretend):
    return gpus.choose(ResourceSettings(device="cuda"))
