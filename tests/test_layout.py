import ast
from pathlib import Path

import scalegcl

PACKAGE = Path(scalegcl.__file__).parent
# A package imports only from the lines below its own. docs/architecture.md says what each one is for.
ORDER = [
    "__main__ __init__",
    "cli",
    "api",
    "distributed",
    "commands",
    "answers",
    "pipeline",
    "modelling",
    "planning",
    "config",
    "report evaluation exports",
    "vectors",
    "training",
    "methods",
    "inference",
    "sampling",
    "model",
    "sources",
    "columns",
    "graph",
    "machine",
    "kernels",
    "storage",
    "base",
]
LEVELS = {name: level for level, line in enumerate(ORDER) for name in line.split()}


def imports():
    """Each importing package, with the steps of the dotted name that it imports, inside functions too."""
    for file in PACKAGE.rglob("*.py"):
        owner = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = ""
                if isinstance(node, ast.ImportFrom):
                    prefix = f"{node.module}."
                yield from ((owner, f"{prefix}{alias.name}".split(".")) for alias in node.names)


def test_a_package_imports_only_from_those_below_it():
    ours = {(owner, name[1]) for owner, name in imports() if name[0] == "scalegcl" and name[1] != owner}
    assert len(ours) > 50 and not {(owner, other) for owner, other in ours if LEVELS[other] <= LEVELS[owner]}


def test_only_two_modules_lie_loose():
    assert {file.name for file in PACKAGE.glob("*.py")} == {"__init__.py", "__main__.py"}


def test_ray_and_torch_stay_in_their_places():
    assert {owner for owner, name in imports() if name[0] == "ray"} == {"distributed"}
    assert not {owner for owner, name in imports() if name[0] in ("torch", "numba")} & {"storage", "base"}


def test_the_source_has_one_step_a_line():
    files = [file.read_text() for file in PACKAGE.rglob("*.py")]
    thousands = sum(bool(line.strip()) for text in files for line in text.splitlines()) / 1000
    nodes = [node for text in files for node in ast.walk(ast.parse(text))]
    assignments = [node for node in nodes if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple)]
    packed = [node for node in assignments if isinstance(node.value, ast.Tuple)]
    conditionals = [node for node in nodes if isinstance(node, ast.IfExp)]
    nested = [node for node in conditionals if sum(isinstance(inner, ast.IfExp) for inner in ast.walk(node)) > 1]
    assert len(packed) <= 8 * thousands
    assert len(conditionals) <= 22 * thousands
    assert list(map(ast.unparse, nested)) == []
