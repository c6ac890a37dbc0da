"""The Python interface, and the choice of who does a job. `scalegcl` itself has the public names."""

from scalegcl.api.performing import absolute, absolute_root, perform

__all__ = ["absolute", "absolute_root", "perform"]
