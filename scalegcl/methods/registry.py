"""The values of --method."""

from scalegcl.methods.base import Method
from scalegcl.methods.bgrl import BGRL
from scalegcl.methods.cca_ssg import CCASSG
from scalegcl.methods.dgi import DGI
from scalegcl.methods.gbt import GBT
from scalegcl.methods.ggd import GGD
from scalegcl.methods.grace import GRACE
from scalegcl.methods.grade import GRADE
from scalegcl.methods.supervised import Supervised

METHODS: dict[str, type[Method]] = {
    "ggd": GGD,
    "grace": GRACE,
    "grade": GRADE,
    "dgi": DGI,
    "cca-ssg": CCASSG,
    "gbt": GBT,
    "bgrl": BGRL,
    "supervised": Supervised,
}
