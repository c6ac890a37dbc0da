"""The values of --method. Naming one loads no code, so settings can be read without torch."""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from scalegcl.methods.base import Method

METHODS = {
    "ggd": "ggd:GGD",
    "grace": "grace:GRACE",
    "grade": "grade:GRADE",
    "dgi": "dgi:DGI",
    "cca-ssg": "cca_ssg:CCASSG",
    "gbt": "gbt:GBT",
    "bgrl": "bgrl:BGRL",
    "supervised": "supervised:Supervised",
    "spectral": "spectral:Untrained",
}
TRAINED = [name for name in METHODS if name != "spectral"]


def method_class(name: str) -> "type[Method]":
    return pkgutil.resolve_name(f"scalegcl.methods.{METHODS[name]}")
