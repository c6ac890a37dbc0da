"""What the first lines of a text table say: its separator, its width, and where its header and data begin."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from scalegcl.base.errors import InputError
from scalegcl.columns.names import NEUTRAL_WORDS, folded, words
from scalegcl.graph.builder import MAX_FEATURES
from scalegcl.sources.tables.end_names import ACTORS, RELATIVES, SOURCE_WORDS, TARGET_WORDS, THINGS, are_opposite, stem

SPACES = " "  # as a separator, any run of blanks
WHOLE_LINES = "\x1f"  # a separator that no file has, under which quotes mean nothing
SEPARATORS = ("\t", ";", "|", ",", SPACES)  # A comma comes late, because it may be a decimal mark.
SPELLED = {"tab": "\t", "\\t": "\t", "space": SPACES, "comma": ",", "semicolon": ";"}
COMMENT = r"^#(\s|#|$)"  # Any other line that starts with # could be a row whose id is a hashtag.
DECORATION = r"^[-=+|\s]*---[-=+|\s]*$|^\(\d+ rows?( affected)?\)$"  # as database shells print around a table
MATRIX_MARKET = r"(?i)%%?MatrixMarket\s"
ATTRIBUTES = r"\s+\{('.*)?\}$"  # NetworkX ends an edge's line with a dictionary.
WEIGHT = r"[{ ]'weight': (?:np\.\w+\()?(?P<weight>[^,})]*)"
MOST_COLUMNS = MAX_FEATURES + 3
SAMPLE_ROWS, TITLE_ROWS = 2000, 12

_HEADER_WORDS = SOURCE_WORDS | TARGET_WORDS | NEUTRAL_WORDS | {"label", "split", "weight", "name", "class"}

Row = tuple[int, list[str]]  # its number in the file, and its cells


@dataclass(frozen=True)
class Dialect:
    separator: str
    width: int
    header: list[str] | None
    skipped_lines: int  # before the data, the header included
    titles: list[str]
    weighted: bool = False  # whether lines end in dictionaries that hold a weight


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?", cell) is not None


def _cells(line: str, separator: str) -> list[str]:
    if separator == WHOLE_LINES:
        return [line.strip()]
    if separator == SPACES:
        return [cell.strip('"') for cell in re.sub(ATTRIBUTES, "", line.strip()).split()]
    if len(separator) > 1:
        return [cell.strip().strip('"') for cell in line.split(separator)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _splits_cleanly(line: str, separator: str, rivals: list[str]) -> bool:
    """Whether the first two cells, where ids stand, are free of the other separators that would fit."""
    first, *second = _cells(line, separator)[:2]
    tokens = first.split()
    if SPACES in rivals and len(tokens) > 2 and (is_number(tokens[0]) or is_number(tokens[-1])):
        return False
    cells = [first, *(cell for cell in second if not is_number(cell))]
    return not any(rival in cell for rival in rivals if rival != SPACES for cell in cells)


def _is_shown_by_header(lines: list[str], separator: str) -> bool:
    """Whether the table's first line is names, with this sign between them and no other."""
    widths = [len(_cells(line, separator)) for line in lines]
    first = lines[widths.index(Counter(widths).most_common(1)[0][0])]
    signs = {sign for sign in SEPARATORS if sign != SPACES and sign in first}
    return signs == {separator} and not any(map(is_number, first.replace(separator, " ").split()))


def _choose_separator(lines: list[str], narrowest: int, file: object) -> str:
    def agreement(separator: str) -> float:
        widths = Counter(len(_cells(line, separator)) for line in lines)
        return max((count for width, count in widths.items() if width > 1), default=0) / len(lines)

    # In a table that may have one column, blanks between words are more likely part of an id.
    spaced = narrowest > 1 or any(is_number(cell) for cell in lines[-1].split()[1:])
    scores = {separator: agreement(separator) for separator in SEPARATORS if spaced or separator != SPACES}
    best = max(scores.values())
    if not best or (best < 0.5 and narrowest == 1):
        return ","
    fitting = [separator for separator, score in scores.items() if score >= 0.6 * best]
    if fitting[0] == "\t":
        return "\t"
    shown = [separator for separator in fitting if scores[separator] == best and _is_shown_by_header(lines, separator)]
    if len(shown) == 1:
        return shown[0]
    for separator in fitting:
        if _splits_cleanly(lines[-1], separator, [rival for rival in fitting if rival != separator]):
            return separator
    fitting = [separator for separator in fitting if scores[separator] == best]
    if len(fitting) > 1:
        raise InputError(
            f"{file} could be separated by {' or by '.join(map(repr, fitting))}. Say which with --separator."
        )
    return fitting[0]


def _recurs(cells: list[str], below: list[list[str]]) -> bool:
    """Whether a row's ids come up again as ids, which a header's or a title's words would not."""
    others = [row for row in below if row != cells]
    return any(cells[0] in row[:2] or cells[1:2] == row[:1] for row in others)


def _is_named(cells: list[str], expected: Sequence[str]) -> bool:
    """Whether a row is surely a header: it has a column that the user named, or names that only columns have."""
    if expected:
        return any(folded(name) in map(folded, cells) for name in expected)
    known = [cell for cell in cells if _HEADER_WORDS & set(words(cell)) and not re.search(r"\d\d", cell)]
    return bool(known) and not any(map(is_number, cells))


def _pattern(cell: str) -> str:
    return re.sub(r"[\da-f]+", lambda run: run[0] if run[0].isalpha() else "9", cell.lower())


def _names_the_ends(ends: list[str], rest: list[list[str]]) -> bool:
    """Whether two words are like user and item, or stand above ids that all have digits, such as u12."""
    if len(ends) < 2 or re.search(r"\d", "".join(ends)):
        return False
    are_things = any(stem(name) & ACTORS for name in ends) and all(stem(name) & (THINGS | RELATIVES) for name in ends)
    are_above_codes = bool(rest) and all(re.search(r"\d", cell) for row in rest for cell in row[:2])
    return are_things or are_above_codes or are_opposite(*ends)


def _is_header(first: list[str], rest: list[list[str]], is_id: Callable[[str], bool] | None) -> bool | None:
    """None if the rows do not tell."""
    if is_id:  # A word that is no id is a name. With a digit in it, it is more likely a wrong id.
        return bool(rest) and not is_id(first[0]) and not any(map(str.isdigit, first[0]))
    columns = list(zip(*rest, strict=True)) if rest else [()] * len(first)
    numeric = [2 * sum(map(is_number, column)) > len(column) for column in columns]
    if is_number(first[0]):  # pandas names columns 0 and 1, which above text cannot be an edge.
        counting = len(first) > 1 and first == [str(number) for number in range(len(first))]
        return counting and bool(rest) and not any(map(is_number, (*columns[0], *columns[1])))
    if numeric[0] and not any(map(is_number, first[1:2])):
        return True
    # node1,node2 is a header above other ids, and data above node3,node4.
    patterns = {_pattern(cell) for column in columns[:2] for cell in column}
    if "9" in _pattern(first[0]) and _pattern(first[0]) in patterns:
        return False
    if _recurs(first, rest):
        return False
    if (_is_named(first[:2], ()) and not is_number(first[-1])) or set(words(first[0]) or "?") <= _HEADER_WORDS:
        return True
    counted = [int(cell) for cell in first[1:] if cell.isdecimal()]
    if 1 < len(counted) == len(first) - 1 and counted == list(range(counted[0], counted[0] + len(counted))):
        return None  # Columns are often named by year or by number.
    if any(numeric):
        return not any(is_number(cell) for cell, is_numeric in zip(first, numeric, strict=True) if is_numeric)
    return True if _is_named(first, ()) or _names_the_ends(first[:2], rest) else None


def _first_row(rows: list[Row], separator: str, header: bool | None, expected: Sequence[str]) -> int:
    """Where the table starts, below any title."""
    width = Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0][0]

    def is_full(cells: list[str]) -> bool:
        return len(cells) == width and not sum(map(bool, cells)) == 1 < width  # A spreadsheet pads a title.

    def is_plainly_header(cells: list[str]) -> bool:
        bare = any(words(cell) and set(words(cell)) <= _HEADER_WORDS | {"1", "2"} for cell in cells)
        return _is_named(cells, expected) and (bare or bool(expected)) and not any(map(is_number, cells[:2]))

    # A title may happen to have as many fields as the table, so look below it for an unmistakable header.
    table = [cells for _, cells in rows]
    full = [i for i, cells in enumerate(table) if is_full(cells)] or [0]
    for i, following in zip(full[:TITLE_ROWS] if header is not False else [], [*full[1:], None], strict=False):
        cells = table[i]
        if is_number(cells[0]) or _recurs(cells, table[i + 1 :]):
            break
        above_numbers = following is not None and all(is_number(row[0]) for row in table[following:][:TITLE_ROWS])
        if is_plainly_header(cells) or above_numbers:
            return i
        if separator != SPACES and not any(" " in cell for cell in cells):
            break
    return full[0]


def _records(text: str) -> tuple[dict[int, str], dict[int, int]]:
    """The first rows by their first line's number, and the last line of those that have line breaks in quotes."""
    lines = dict(enumerate(re.split(r"\r\n|\r|\n", text, maxsplit=SAMPLE_ROWS)[:SAMPLE_ROWS], 1))
    uneven, last = [number for number, line in lines.items() if line.count('"') % 2], {}
    for start, stop in pairwise(uneven):
        if start in lines and re.search(r'(^|[,;|\t])"', lines[start]) and re.search(r'.?"([,;|\t]|$)', lines[stop]):
            lines[start], last[start] = " ".join(lines.pop(number) for number in range(start, stop + 1)), stop
    return dict(sorted(lines.items())), last


def _preamble(lines: dict[int, str]) -> list[int]:
    """KONECT and Matrix Market start with lines of %, and the second goes on with a line of sizes."""
    if re.match(MATRIX_MARKET, next(iter(lines.values()), "").lstrip()):
        return list(lines)[: sum(1 for _ in takewhile(lambda line: line.lstrip()[0] == "%", lines.values())) + 1]
    marked = list(takewhile(lambda number: re.fullmatch(r"%([ %][^\t]*)?", lines[number].strip()), lines))
    following = list(lines)[len(marked) :][:1]
    return marked if all(re.match(r"\s*\d+\s+\d", lines[number]) for number in following) else []


def _sizes_line(lines: dict[int, str]) -> list[int]:
    """word2vec's vectors start with a line of their number and their length."""
    first, second = [line.split() for line in [*lines.values(), "", ""][:2]]
    are_sizes = len(first) == 2 and all(map(str.isdecimal, first)) and int(first[1][:9]) == len(second) - 1 > 1
    return list(lines)[:1] if are_sizes else []


def _starts_with_row_numbers(rows: list[list[str]]) -> bool:
    """Whether the first column rises, and is not the only one that has ids in common with the second."""
    first, second, third = ([row[column] for row in rows] for column in range(3))
    rising = all(map(str.isdecimal, first)) and all((len(a), a) < (len(b), b) for a, b in pairwise(first))
    return rising and (set(first).isdisjoint(second) or not set(third).isdisjoint(second))


def _names_of_r(above: str, line: str, rows: list[list[str]], separator: str) -> list[str] | None:
    """R's write.table quotes the rows' numbers and gives them no name, so its header is a cell short."""
    names = _cells(above, separator)
    short = len(names) == len(rows[0]) - 1 and above.count('"') == 2 * len(names) > 2
    numbered = short and line.startswith('"') and line.count('"') != 4 and _starts_with_row_numbers(rows)
    return ["", *names] if numbered else None


def sniff(
    text: str,
    file: object,
    *,
    separator: str | None,
    header: bool | None,
    comments: bool | None,
    expected: Sequence[str],
    narrowest: int,
    is_id: Callable[[str], bool] | None,
) -> Dialect | None:
    """The dialect of a table that starts with `text`, or None if it has no rows.

    `expected` are column names. `is_id` knows the ids, where the table can only list those of a graph that exists.
    """
    lines, last_line = _records(text)
    filled = {number: line for number, line in lines.items() if line.strip(' \t,;|"')}
    filled = {number: line for number, line in filled.items() if not re.match(DECORATION, line.strip())}
    preamble = [filled.pop(number) for number in (_preamble(filled) if narrowest > 1 else _sizes_line(filled))]
    hashed = {number: line for number, line in filled.items() if comments is not False and line.lstrip()[0] == "#"}
    plain = {number: line for number, line in filled.items() if number not in hashed}
    plain = plain or {number: line for number, line in hashed.items() if not re.match(COMMENT, line.lstrip())}
    if not plain:
        return None
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    separator = SPELLED.get(separator or "", separator) or _choose_separator(
        list(plain.values())[:200], narrowest, file
    )
    if not separator.isascii() or set(separator) & set('"\r\n\0') or (separator[1:] and re.search(r"\w", separator)):
        raise InputError(f"--separator {separator} must be ASCII signs other than a quote, or tab or space.")

    rows = [(number, _cells(line, separator)) for number, line in plain.items()]
    if max(len(cells) for _, cells in rows) > MOST_COLUMNS:
        raise too_wide(file)
    start = _first_row(rows, separator, False if is_id else header, expected)
    number, first = rows[start]
    width, rest = len(first), [cells for _, cells in rows[start + 1 :] if len(cells) == len(first)]
    above_it = plain[rows[start - 1][0]] if start else ""
    if header is not False and (names := _names_of_r(above_it, plain[number], [first, *rest], separator)):
        return Dialect(separator, width, names, number - 1, [plain[at] for at, _ in rows[: start - 1]])
    named = bool(expected) and _is_named(first, expected)
    has_header = named or (_is_header(first, rest, is_id) if header is None else header)
    if has_header is None:
        raise InputError(
            f"{file}, row {number}: cannot tell whether {', '.join(first)[:80]} is a header or data. "
            "Say which with --header or --no-header, or name the columns."
        )
    for at, cells in rows[:start]:
        # Whatever is skipped must not be able to be data, or a header of another width.
        prose = " " in cells[0] or separator == SPACES or plain[at].lower().startswith("sep=")
        if is_number(cells[0]) or not (prose or (has_header and sum(map(bool, cells)) == 1)):
            raise ragged(file, at, sum(map(bool, cells)), width)

    names = first if has_header else None
    above = {at: _cells(line.lstrip("# \t"), separator) for at, line in hashed.items() if at < number and not names}
    fitting = [at for at, cells in above.items() if len(cells) == width]
    if header is None and fitting and fitting[-1] == max(above) and _is_named(above[fitting[-1]], expected):
        names = above[fitting.pop()]  # as SNAP and numpy.savetxt write a header
    elif header is not False and above and separator != SPACES:
        cells = _cells(hashed[max(above)], separator)
        if len(cells) == width > 2 and cells[0] == "#" and _starts_with_row_numbers([first, *rest]):
            names, fitting = cells, fitting[:-1]
    for at in fitting:
        if not comments and not re.match(COMMENT, hashed[at].lstrip()):
            raise hash_is_ambiguous(file, at)
    skipped = last_line.get(number, number) if has_header else number - 1
    titles = [*preamble[:2], *(plain[at] for at, _ in rows[:start])]
    weighted = separator == SPACES and width == 2 and not names and re.search(WEIGHT, text) is not None
    return Dialect(separator, width, names, skipped, titles, weighted)


def too_wide(file: object) -> InputError:
    return InputError(
        f"{file} has more columns than the limit of {MAX_FEATURES:,} beside an id, a label and a split. "
        "Save wider features as a sparse .npz, and give that with --features."
    )


def ragged(file: object, row: int, found: int, width: int) -> InputError:
    return InputError(
        f"{file}, row {row}, column {min(found, width) + 1}: the row has {found} fields and the table has {width}. "
        "Mend the row, quote any field that holds the separator, or set --separator. "
        "An adjacency list's name must end in .adjlist."
    )


def hash_is_ambiguous(file: object, row: int) -> InputError:
    return InputError(
        f"{file}, row {row}, column 1: a line that starts with # may be a comment, or a row whose id starts with #. "
        "Say which with --comments or --no-comments."
    )
