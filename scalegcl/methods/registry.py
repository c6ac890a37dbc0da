"""The values of --method."""

from scalegcl.methods.base import Method
from scalegcl.methods.ggd import GGD

METHODS: dict[str, type[Method]] = {
    "ggd": GGD,
}
