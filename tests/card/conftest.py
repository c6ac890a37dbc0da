import pytest

from scalegcl.machine import cards
from scalegcl.settings import ResourceSettings


@pytest.fixture
def pretend_device(pretend):
    return cards.choose(ResourceSettings(device="cuda"))
