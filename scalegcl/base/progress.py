"""Progress on standard error: bars on a terminal, one changing line in a notebook, and plain lines anywhere else."""

import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

LOG_EVERY_SECONDS = 10.0
REMIND_SECONDS = 30.0
REDRAW_SECONDS = 0.25
_UNPRINTABLE = re.compile("[\\x00-\\x08\\x0b-\\x1f\\x7f-\\x9f\\ud800-\\udfff]")
muted = False  # Set on every worker but the first, so that a worker group speaks with one voice.
_is_detailed = False
_stage: "Stage | None" = None


def printable(text: object) -> str:
    """Spell out control characters and bytes that are not UTF-8, so that no name can inject terminal codes."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def say(message: str) -> None:
    """Write a line on standard error, unless progress is muted."""
    if not muted:
        sys.stderr.write(f"{printable(message)}\n")  # Not `print`, which Ray Train makes show each line twice.
        sys.stderr.flush()


@contextmanager
def quiet() -> Iterator[None]:
    """Mute progress within the block, for work inside other work whose bar already shows."""
    global muted
    before = muted
    muted = True
    try:
        yield
    finally:
        muted = before


@contextmanager
def detailed(is_wanted: bool) -> Iterator[None]:
    """Show every step within the block, if that is wanted."""
    global _is_detailed
    before = _is_detailed
    _is_detailed = before or is_wanted
    try:
        yield
    finally:
        _is_detailed = before


@dataclass
class Stage:
    """A stretch of work that has a name in plain words, under which its steps are hidden."""

    title: str
    started: float = field(default_factory=time.monotonic)
    logged: float = field(default_factory=time.monotonic)

    def remind(self) -> None:
        """Now and then, say that it goes on."""
        now = time.monotonic()
        if now - self.logged >= REMIND_SECONDS:
            self.logged = now
            say(f"{self.title}: {timedelta(seconds=round(now - self.started))} so far")


@contextmanager
def stage(title: str) -> Iterator[None]:
    """Say that a stage begins. One within another is only a step of it."""
    global _stage
    before = _stage
    if before is None or _is_detailed:
        say(title)
    _stage = before or Stage(title)
    try:
        yield
    finally:
        _stage = before


def detail(message: str) -> None:
    """Say something that only --verbose shows."""
    if _is_detailed:
        say(message)


class Meter:
    """A count of work done, which prints with its rate and the time left."""

    def __init__(self, total: int | None, unit: str, done: int) -> None:
        self.total = total
        self.unit = unit
        self.done = done
        self.note = ""
        self._done_at_start = done
        self._started = time.monotonic()
        self.show: Callable[[], object] = lambda: None

    def advance(self, amount: int = 1) -> None:
        """Count more work as done."""
        self.done += amount
        self.show()

    def __str__(self) -> str:
        rate = (self.done - self._done_at_start) / max(time.monotonic() - self._started, 1e-9)
        if self.total is None:
            share = f"{self.done:,}"
        else:
            share = f"{self.done:,}/{self.total:,}"
        decimals = 0 if rate >= 100 else 2
        parts = [f"{share} {self.unit}", f"{rate:,.{decimals}f}/s"]
        if self.total is not None and self.done < self.total and rate > 0:
            parts.append(f"{timedelta(seconds=round((self.total - self.done) / rate))} left")
        return ", ".join(filter(None, [*parts, self.note]))


@contextmanager
def track(label: str, total: int | None, unit: str, done: int = 0, is_main: bool = False) -> Iterator[Meter]:
    """Show a step's progress for the length of the block. Within a stage, only its main step shows."""
    meter = Meter(total, unit, done)
    if _stage and not (is_main or _is_detailed):
        meter.show = _stage.remind
        yield meter
        return
    on_main_thread = threading.current_thread() is threading.main_thread()  # Two bars would draw over each other.
    if sys.stderr.isatty() and on_main_thread and not muted:
        columns = TextColumn("{task.description:<24}", markup=False), BarColumn(20)
        with Progress(*columns, TextColumn("{task.fields[meter]}"), console=Console(stderr=True)) as bars:
            task = bars.add_task(printable(label), total=total, completed=done, meter=meter)
            meter.show = lambda: bars.update(task, completed=meter.done)
            yield meter
            bars.update(task, total=meter.done, completed=meter.done, meter=str(meter))
        return

    logged = time.monotonic()
    if "ipykernel" in sys.modules and not muted:  # A notebook is no terminal, but it lets a line be written over.

        def redraw(end: str = "") -> None:
            nonlocal logged
            if end or time.monotonic() - logged >= REDRAW_SECONDS:
                logged = time.monotonic()
                line = printable(f"{label}: {meter}")
                print(f"\r{line:<100}", end=end, file=sys.stderr, flush=True)

        meter.show = redraw
        yield meter
        redraw("\n")
        return

    def log_now_and_then() -> None:
        nonlocal logged
        if time.monotonic() - logged >= LOG_EVERY_SECONDS:
            logged = time.monotonic()
            say(f"{label}: {meter}")

    meter.show = log_now_and_then
    yield meter
    say(f"{label}: {meter}")
