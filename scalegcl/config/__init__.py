"""Settings, from what a user says and from recipes."""

from scalegcl.config.given import FLAGS, PATHS, gather
from scalegcl.config.resolving import predates_inputs, resolve, resume, training_differences
from scalegcl.config.schema import inputs_of, known_keys, options_of, resources_of, validate
from scalegcl.config.tree import Tree, flatten, merge

__all__ = [
    "FLAGS",
    "PATHS",
    "Tree",
    "flatten",
    "gather",
    "inputs_of",
    "known_keys",
    "merge",
    "options_of",
    "predates_inputs",
    "resolve",
    "resources_of",
    "resume",
    "training_differences",
    "validate",
]
