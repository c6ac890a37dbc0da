"""Where a run keeps what `predict` has learnt: a file for each target."""

from urllib.parse import quote, unquote

from scalegcl.base.errors import InputError
from scalegcl.storage.location import Location
from scalegcl.storage.migrations.classifiers import unnamed_classifier

FOLDER = "predictors"
ENDING = ".safetensors"
LONGEST_NAME = 180  # as a file's name spells it


def predictor_file(run: Location, target: str) -> Location:
    """The file of a target, whose name may be any text and is taken in any letter case."""
    spelt = quote(target.strip().casefold(), safe=" ")
    if not 0 < len(spelt) <= LONGEST_NAME:
        raise InputError(f"The target's name, {target[:40]!r}, is empty or too long. Give another with --target.")
    return run / FOLDER / f"{spelt}{ENDING}"


def named_predictors(run: Location) -> dict[str, Location]:
    """The run's predictors by their targets' names, in lower case."""
    names = sorted(name for name in (run / FOLDER).names() if name.endswith(ENDING))
    return {unquote(name.removesuffix(ENDING)): run / FOLDER / name for name in names}


def predictor_files(run: Location) -> list[Location]:
    """The files of all the run's predictors."""
    return [*named_predictors(run).values(), *filter(Location.exists, [unnamed_classifier(run)])]


def inherit_predictors(source: Location, run: Location) -> None:
    """Give a refreshed run the predictors of the run that it starts from, unless it has its own for those targets."""
    for file in predictor_files(source):
        copy = run / file.url.removeprefix(f"{source}/")
        if not copy.exists():
            file.copy_to(copy)
