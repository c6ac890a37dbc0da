"""Settings, from what a user says and from recipes."""

from scalegcl.config.given import FLAGS, PATHS, gather
from scalegcl.config.resolving import inputs_for, resolve, resume, training_differences
from scalegcl.config.schema import known_keys, options_of, resources_of, validate
from scalegcl.config.tree import Tree, flatten, merge

__all__ = [
    "FLAGS",
    "PATHS",
    "Tree",
    "flatten",
    "gather",
    "inputs_for",
    "known_keys",
    "merge",
    "options_of",
    "resolve",
    "resources_of",
    "resume",
    "training_differences",
    "validate",
]
