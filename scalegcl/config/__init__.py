"""Settings, from what a user says and from recipes."""

from scalegcl.config.given import FLAGS, gather
from scalegcl.config.resolving import resolve, resume, training_differences
from scalegcl.config.schema import known_keys, options_of, resources_of, validate
from scalegcl.config.tree import Tree, flatten, merge, read_toml

__all__ = [
    "FLAGS",
    "Tree",
    "flatten",
    "gather",
    "known_keys",
    "merge",
    "options_of",
    "read_toml",
    "resolve",
    "resources_of",
    "resume",
    "training_differences",
    "validate",
]
