import pytest

from scalegcl.base.settings import ResourceSettings
from scalegcl.machine import cards


@pytest.fixture
def pretend_device(pretend):
    return cards.choose(ResourceSettings(device="cuda"))
