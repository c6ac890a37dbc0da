"""How a user's own method gets to a cluster, and to the workers."""

import shutil
import sys
from pathlib import Path
from types import ModuleType

from scalegcl.methods import registry
from scalegcl.pipeline.job import Job


def _package(method: str) -> ModuleType | None:
    """The module that defines it, or the outermost package around that."""
    return sys.modules.get(registry.method_class(method).__module__.partition(".")[0])


def packed(job: Job) -> bytes | None:
    """A user's own method, pickled with its code, since a worker may have neither the file nor the notebook."""
    method = job.overrides.get("method", "")
    if not registry.is_own(method):
        return None
    from ray import cloudpickle

    package = _package(method)
    if package is None or package.__name__ == "__main__":
        return cloudpickle.dumps(registry.method_class(method))
    cloudpickle.register_pickle_by_value(package)
    try:
        return cloudpickle.dumps(registry.method_class(method))
    finally:
        cloudpickle.unregister_pickle_by_value(package)


def unpack(job: Job, method: bytes | None) -> None:
    """Register such a method on a worker."""
    if method:
        from ray import cloudpickle

        registry.load(cloudpickle.loads(method), job.overrides["method"])


def copy_source(method: str, folder: Path) -> Path:
    """The Python files of the module or package that `module:Class` starts with."""
    package = sys.modules[method.partition(":")[0].partition(".")[0]]
    roots = [Path(each) for each in getattr(package, "__path__", [])]
    files = {file: file.relative_to(root.parent) for root in roots for file in root.rglob("*.py")}
    for file, name in (files or {Path(str(package.__file__)): Path(f"{package.__name__}.py")}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / name)
    return folder
