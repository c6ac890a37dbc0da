"""The values of --method."""

from scalegcl.methods.base import Method
from scalegcl.methods.ggd import GGD
from scalegcl.methods.grace import GRACE
from scalegcl.methods.grade import GRADE

METHODS: dict[str, type[Method]] = {
    "ggd": GGD,
    "grace": GRACE,
    "grade": GRADE,
}
