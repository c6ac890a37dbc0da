"""Failures that a user can act on. The command prints them without a traceback."""

import difflib
import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

MOST_NESTED = 100  # levels in a file. Python's parsers run out of stack some way past it.


class ScaleGCLError(Exception):
    """The base of all our errors: a failure that a retry would only repeat, unless it is `Unavailable`.

    >>> import scalegcl
    >>> issubclass(scalegcl.InputError, scalegcl.ScaleGCLError)
    True
    """

    exit_status = 1


class InputError(ScaleGCLError):
    """A file, a setting or a resource is not what the job needs. The message names the cause and the fix.

    >>> import scalegcl
    >>> try:
    ...     scalegcl.load("nowhere")
    ... except scalegcl.InputError as error:
    ...     print(error)
    There is no run in ...
    """

    exit_status = 2


class Damaged(InputError):
    """Something that we stored is no longer what we wrote."""


class Unavailable(ScaleGCLError):
    """A server has failed for a long while. This alone is worth a retry."""


class Interrupted(ScaleGCLError):
    """A signal stopped the job. The same command resumes it."""

    exit_status = 130

    def __str__(self) -> str:
        return "Stopped. Run the same command again to resume."


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the choice nearest to a misspelt word, or lists the choices."""
    known = list(choices)
    nearest = difflib.get_close_matches(word, known, n=1, cutoff=0.5)
    if nearest:
        return f"Did you mean {nearest[0]}?"
    return f"Choose from {', '.join(known)}."


def first_line(error: BaseException) -> str:
    """The first line of an error's message, cut to a length that fits in one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


def is_passing(error: BaseException | None) -> bool:
    """Whether a server answered that it is failing or overloaded. Drivers keep the answer in the error's cause."""
    if error is None:
        return False
    answer = getattr(error, "response", None)
    if isinstance(answer, dict):
        status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(error, "code", None)
    return (isinstance(status, int) and (status >= 500 or status == 429)) or is_passing(error.__cause__)


def unavailable(what: object, error: BaseException) -> Unavailable:
    """The error for a server that keeps failing."""
    return Unavailable(f"{what} keeps failing: {first_line(error)}. Run the same command again later to resume.")


_FULL = "The disk is full. Free some space, then run the same command to resume."
_NOT_OURS = "Choose a path that you can read and write."
_NO_MEMORY = "The machine, or this process's limit, has too little. Set a lower --memory or sampler.batch_size."
# How torch, Numba, Arrow and threads say that an allocation failed.
_EXHAUSTED = re.compile(r"can't allocate memory|Cannot allocate memory|bad_alloc|can't start new thread")
_ADVICE = {
    errno.ENOMEM: _NO_MEMORY,
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], _FULL),
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], _NOT_OURS),
    **dict.fromkeys([errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG], "Check the path."),
}


@contextmanager
def explained() -> Iterator[None]:
    """Turn the operating system's lasting refusals into errors of ours. Anything else may be worth a retry."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not _EXHAUSTED.search(str(error)):
            raise
        raise InputError(f"Out of memory. {_NO_MEMORY}") from error
    except OSError as error:
        if is_passing(error):
            raise unavailable("The store", error) from error
        if error.errno not in _ADVICE:
            raise
        where = ""
        if error.filename:
            where = f": {error.filename}"
        raise InputError(f"{error.strerror}{where}. {_ADVICE[error.errno]}") from error
