"""Warnings about what we had to take one way, and the user may have meant another."""

from collections.abc import Iterator

from scalegcl.sources.tables.dialect import NEUTRAL_WORDS, SOURCE_WORDS, TARGET_WORDS, words
from scalegcl.sources.tables.join import Join, Numbering
from scalegcl.sources.tables.keyed import Keyed
from scalegcl.sources.tables.parts import TextPart
from scalegcl.sources.tables.profiles import UNCLEAR_DATES, WITH_UNITS

_STRANGE_IDS = {
    r"(?i)(source|target|src|dst|node)([_ ]?id)?": "look like a header among the rows. If so, remove that row",
    r"(?i)null|nan|none|n/a|#n/a|\\N": "look like missing values, and each is taken as one node. Remove their rows",
    r"\d([.,]\d+)?E\+(1[1-9]|[2-9]\d)": "look rounded by a spreadsheet, which merges nodes. Export them as text",
    r"""[(\[{][^)\]}]*|[^(\[{]*[)\]}]|"[^"]*|[^"]*"|'.*'""": "have stray brackets or quotes, which stay part of them",
}


def _suggest_two_kinds(names: list[str]) -> bool:
    """user_id and item_id do. id_1 and id_2, or from_user and to_user, do not."""
    plain = NEUTRAL_WORDS | SOURCE_WORDS | TARGET_WORDS | {"column"}
    kinds = [{word for word in words(name) if word not in plain and word.isalpha() and len(word) > 1} for name in names]
    return len(kinds) == 2 and all(kinds) and kinds[0] != kinds[1]


def about_table(keyed: Keyed) -> Iterator[str]:
    yield from keyed.warnings
    if keyed.table and keyed.table.empty:
        parts = ", ".join(keyed.table.empty[:3])
        yield f"{keyed.name} has empty parts: {parts}. If a job failed to write them, rows are missing."
    for part in keyed.table.parts if keyed.table else ():
        if isinstance(part, TextPart) and part.kept_with_hash:
            yield f"{part.file}, row {part.kept_with_hash} starts with #, and is taken as data. If not, add --comments."
            break
    for name, why in keyed.report.get("ignored", {}).items():
        if why == WITH_UNITS:
            yield f"The column {name} holds {WITH_UNITS}, and is ignored. Remove those to make it a feature."
        if why == UNCLEAR_DATES:
            yield f"The column {name} holds {why}, and is ignored. Add --dates day-first or --dates month-first."


def about_edges(join: Join) -> Iterator[str]:
    for number, edges in enumerate(join.tables):
        ends = edges.keyed.report["ends"]
        if not edges.keyed.rows:
            yield f"{edges.keyed.name} has no rows, so it gives the graph no edges."
        if not edges.types[0] and _suggest_two_kinds(ends) and (shared := join.shared_by_both_ends(number)):
            yield (
                f"{' and '.join(ends)} look like two kinds of id, but {shared:,} values occur in both, and each is "
                "taken as one node. If they are different things, name them with --source-type and --target-type."
            )


def about_ids(join: Numbering, typed: bool) -> Iterator[str]:
    if join.integer_ids:
        return
    if not typed and (odd := join.odd_ids()):
        yield f"Ids such as {', '.join(odd)} are not integers, and are nodes of their own. Mend them if that is a slip."
    for pattern, problem in _STRANGE_IDS.items():
        if found := join.ids_like(pattern):
            yield f"Ids such as {', '.join(found)} {problem}."


def about_classes(classes: list[list[str]]) -> Iterator[str]:
    return (f"The labels {' and '.join(spellings)} are taken as one class." for spellings in classes if spellings[1:])
