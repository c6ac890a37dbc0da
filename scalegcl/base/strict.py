"""A job's warnings, and --strict, which makes a failure of any."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from scalegcl.base.errors import InputError
from scalegcl.base.progress import say


@dataclass(frozen=True)
class Watch:
    """The warnings of one job."""

    strict: bool = False
    warnings: list[str] = field(default_factory=list)  # of this job alone. A result stores those that last.


_watch: ContextVar[Watch | None] = ContextVar("watch", default=None)


@contextmanager
def watching(strict: bool) -> Iterator[Watch]:
    """Collect the warnings that are given within the block."""
    watch = Watch(strict)
    token = _watch.set(watch)
    try:
        yield watch
    finally:
        _watch.reset(token)


def warn(message: str) -> None:
    """Print a warning, and add it to the job's."""
    say(f"Warning: {message}")
    watch = _watch.get()
    if watch:
        watch.warnings.append(message)


def heed(warnings: Iterable[str] = ()) -> None:
    """Fail a strict job on these warnings, or on any so far. Call it before anything is replaced."""
    watch = _watch.get()
    if watch and watch.strict and (found := [*watch.warnings, *warnings]):
        raise InputError(
            f"--strict stopped the job. {' '.join(dict.fromkeys(found))} To accept that, leave --strict out."
        )
