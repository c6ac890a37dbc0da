"""Questions about ids that are more likely slips than names. `--id-spelling exact` answers any of them."""

from shlex import quote

from scalegcl.base.errors import InputError
from scalegcl.sources.tables import end_names
from scalegcl.sources.tables.join import IS_INTEGER, Join, Numbering

FEW_ODD = 3
LEAST_WHOLE = 20
LEAST_TWINS = 3
TWINS_SHARE = 0.05
_EXACT = "--id-spelling exact if the ids are right as they are"
_NO_VALUE = "look like missing values, and would join unrelated nodes. Remove their rows or empty those cells"
_HEADER = r"(?i)(source|target|src|dst|node)([_ ]?id)?|:(START_|END_)?ID.*"
_TOTAL = r"(?i)((grand|sub) ?)?(totals?|sum|summe|gesamt)\b[ :\d]*(\(.*\))?"
_ANYWHERE = {
    r"\d([.,]\d+)?E\+(1[1-9]|[2-9]\d)": "look rounded by a spreadsheet, which merges nodes. Export them as text"
}
_UNLISTED = {r"NULL|NaN|None|#?N/A|<NA>|\\N": _NO_VALUE}
_GAP_WORDS = r"(?i)null|nan|none|na|n/a|nil|-|\?|unknown|missing"
_IN_ONE_ROW = {
    _HEADER: "look like a header among the rows. Remove that row",
    _TOTAL: "look like a row of totals. Remove that row",
}
_WITHOUT_CASE = r"0x[0-9a-f]+|[0-9a-f]{8}-[0-9a-f-]{27}|[^@ ]+@[^@ ]+\.[a-z]+"


def _refuse(own: Numbering, ids: list[str], problem: str) -> None:
    if ids:
        home = own.nodes.name if own.nodes else own.edge_files
        raise InputError(f"{home}: ids such as {', '.join(ids)} {problem}, or add {_EXACT}.")


def _check_odd_ones(own: Numbering) -> None:
    """A few ids that are not like all the others."""
    unlisted = "id NOT IN (SELECT id FROM nodes)" if own.nodes else "true"
    for pattern, problem in _ANYWHERE.items():
        _refuse(own, own.ids_like(pattern), problem)
    for pattern, problem in _UNLISTED.items():
        _refuse(own, own.ids_like(pattern, unlisted), problem)
    for pattern, problem in _IN_ONE_ROW.items():
        _refuse(own, [id for id in own.ids_like(pattern) if own.times_an_end(id) <= 1], problem)
    gaps = own.ids_like(_GAP_WORDS, unlisted)
    forms = own.spellings_beside(_GAP_WORDS) if gaps else []
    if forms and set(forms) <= {"9", "-9"}:  # Among text, NA may be a country.
        _refuse(own, gaps, _NO_VALUE)


def _check_among_whole_numbers(own: Numbering) -> None:
    is_odd = f"NOT {IS_INTEGER.format('id')}"
    odd = own.count_where(is_odd)
    numeric = r"-?(0|[1-9]\d*)[.,]0+|\d{1,3}([,. ']\d{3})+"
    if odd == own.count_where("regexp_full_match(id, ?)", numeric) < own.num_nodes:
        _refuse(own, own.ids_like(numeric), "stand among whole numbers, and would be nodes of their own. Mend them")
    if odd <= FEW_ODD and own.num_nodes - odd >= LEAST_WHOLE * odd:
        unlisted = " AND id NOT IN (SELECT id FROM nodes SEMI JOIN ends USING (id))" * bool(own.nodes)
        _refuse(own, own.ids_like(r".*\D.*", is_odd + unlisted), "stand among whole numbers. Mend or remove their rows")


def _check_twins(own: Numbering) -> None:
    """Ids that differ only in their letter case, their leading zeros or their quotes."""
    count, example = own.twins("lower(id)", f"regexp_full_match(lower(id), '{_WITHOUT_CASE}')")
    if not count:
        count, example = own.twins("lower(id)")
        count *= count >= max(LEAST_TWINS, TWINS_SHARE * own.num_nodes)
    if count:
        _refuse(own, example, "differ only in letter case. Add --id-spelling any-case to make them one node")
    count, example = own.twins("""regexp_replace(trim(id, '''"[]() '), '^(\\D*)0+(\\d)', '\\1\\2')""")
    if count >= max(LEAST_TWINS, TWINS_SHARE * own.num_nodes):
        _refuse(own, example, "differ only in leading zeros or quotes. Spell them alike in every table")


def _check_tables_meet(own: Numbering) -> None:
    relations = {number: each.types for number, each in enumerate(own.edges) if own.spec.node_type in each.types}
    if len(set(map(frozenset, relations.values()))) < 2 or own.nodes:
        return
    for number in relations:
        edges = own.edges[number].keyed
        if edges.rows and not own.is_met(number):
            raise InputError(
                f"{edges.name} has no {own.spec.node_type} in common with the other tables. "
                f"Spell those ids alike in every table, or add {_EXACT}."
            )


def check_ids(own: Numbering) -> None:
    """Ask about one type's ids, unless the user has said how they are spelled."""
    if not own.integer_ids and own.num_nodes:
        _check_odd_ones(own)
        _check_among_whole_numbers(own)
        _check_twins(own)
    _check_tables_meet(own)


def check_two_kinds(join: Join) -> None:
    """Ask about ends that are named as different things, and have ids in common."""
    for number, edges in enumerate(join.tables):
        if edges.types[0] or not edges.kinds:
            continue
        are_known = all(end_names.stem(kind) & end_names.THINGS for kind in edges.kinds)
        if not (are_known or join.types[None].integer_ids):  # Different things seldom share names by chance.
            continue
        shared = join.shared_by_both_ends(number)
        if shared:
            source, target = map(quote, edges.kinds)
            raise InputError(
                f"{edges.keyed.name}: {' and '.join(edges.kinds)} look like two kinds of node, and {shared:,} ids "
                f"occur at both ends. Add --source-type {source} --target-type {target} if every row joins those two "
                "kinds, or --shared-ids if an id is one node at either end."
            )
