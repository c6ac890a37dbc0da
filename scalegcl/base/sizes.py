"""Sizes for people, and the refusal of what does not fit."""

from dataclasses import dataclass
from typing import Literal

from scalegcl.base.errors import InputError

Where = Literal["gpu", "host", "disk"]


@dataclass(frozen=True)
class Usage:
    """Peak bytes. RAM is a process's private memory beyond the interpreter's; mapped files do not count."""

    gpu: int = 0
    ram: int = 0
    disk: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        """Both at once."""
        return Usage(self.gpu + other.gpu, self.ram + other.ram, self.disk + other.disk)

    def __or__(self, other: "Usage") -> "Usage":
        """One after the other."""
        return Usage(max(self.gpu, other.gpu), max(self.ram, other.ram), max(self.disk, other.disk))


def held_at(where: Where, size: int) -> Usage:
    """The usage of so many bytes in that place."""
    return {"gpu": Usage(gpu=size), "host": Usage(ram=size), "disk": Usage(disk=size)}[where]


def human(size: float) -> str:
    """A size in kB, MB, GB or TB."""
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size / 1e3:.0f} kB" if size else "0"


def require(what: str, needed: int, available: int, resource: str, advice: str) -> None:
    """Raise an error that gives both sizes and the advice, if more is needed than is available."""
    if needed > available:
        raise InputError(
            f"{what} needs {needed:,} bytes ({human(needed)}) of {resource}, and has {human(available)}. {advice}."
        )
