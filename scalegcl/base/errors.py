"""Failures that a user can act on. The command prints them without a traceback."""

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class ScaleGCLError(Exception):
    """A failure that a retry would only repeat."""

    exit_status = 1


class InputError(ScaleGCLError):
    """A file, a setting or a resource is not what the job needs."""

    exit_status = 2


class Interrupted(ScaleGCLError):
    """A signal stopped the job. The same command resumes it."""

    exit_status = 130

    def __str__(self) -> str:
        return "Stopped. Run the same command again to resume."


def suggestion(word: str, choices: Iterable[str]) -> str:
    known = list(choices)
    nearest = difflib.get_close_matches(word, known, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(known)}."


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


_FULL = "The disk is full. Free some space, then run the same command to resume."
_NOT_OURS = "Choose a path that you can read and write."
_ADVICE = {
    **dict.fromkeys([errno.ENOSPC, errno.EDQUOT, errno.EFBIG], _FULL),
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], _NOT_OURS),
    **dict.fromkeys([errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG], "Check the path."),
}


@contextmanager
def explained() -> Iterator[None]:
    """Turn the operating system's lasting refusals into errors of ours. Anything else may be worth a retry."""
    try:
        yield
    except OSError as error:
        if error.errno not in _ADVICE:
            raise
        where = f": {error.filename}" if error.filename else ""
        raise InputError(f"{error.strerror}{where}. {_ADVICE[error.errno]}") from error
