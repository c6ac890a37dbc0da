"""Which two columns of an edge table are its ends. Where there is no one plain reading, it asks."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, permutations
from shlex import quote

import pyarrow.compute as pc

from scalegcl.base.errors import InputError
from scalegcl.columns.names import is_row_number, words
from scalegcl.sources.tables import end_names as names
from scalegcl.sources.tables.sample import TELLING_ROWS, all_match, is_unique, overlap, sample_of
from scalegcl.sources.tables.spec import Tables
from scalegcl.sources.tables.table import Table

SAMPLED_COLUMNS = 64
FEW_VALUES = 12  # A column with so few holds a kind of edge, and not nodes.
ONE_SET = 0.3  # Two columns that share so many of their values hold the same nodes.
_DATE = r"\d{4}-\d\d-\d\d([T ]\d\d:.*)?"
_EPOCH = r"1[2-9]\d{8}(\d{3})?(\.\d+)?"  # since 2008, in seconds or milliseconds
_FRACTION = r"-?\d*[.,]\d*[1-9]\d*"

Pair = tuple[int, int]


@dataclass(frozen=True)
class EndFinder:
    """Reads an edge table's header and first rows for its ends."""

    table: Table
    spec: Tables

    @cached_property
    def _usable(self) -> list[int]:
        return [column for column, name in enumerate(self.table.names) if not is_row_number(name)]

    @cached_property
    def _sample(self) -> dict[int, list[str]]:
        return sample_of(self.table, self._usable[:SAMPLED_COLUMNS])

    def _cells(self, column: int) -> list[str]:
        return self._sample.get(column, [])

    @cached_property
    def _candidates(self) -> list[int]:
        """The columns that may hold ids."""
        if len(self._usable) == 2:
            return self._usable
        spec = self.spec
        given = spec.weight_column, spec.time_column, spec.link_column, *spec.edge_columns
        taken = {self.table.find(name) for name in given if name}
        return [column for column in self._usable if column not in taken and self._may_hold_ids(column)]

    def _may_hold_ids(self, column: int) -> bool:
        cells = self._cells(column)
        has_fractions = all_match(cells, r"-?[\d.,]+") and any(re.fullmatch(_FRACTION, cell) for cell in cells)
        return not (names.is_measure(self.table.names[column]) or has_fractions or all_match(cells, _DATE))

    def _named(self, test: Callable[[str], object]) -> list[int]:
        return [column for column in self._candidates if test(self.table.names[column])]

    def _pairs(self, test: Callable[[str, str], bool]) -> list[Pair]:
        pairs = permutations(self._candidates[:SAMPLED_COLUMNS], 2)
        return [(a, b) for a, b in pairs if test(self.table.names[a], self.table.names[b])]

    def _likelihood(self, column: int) -> tuple[bool, ...]:
        name = self.table.names[column]
        cells = self._cells(column)
        is_thing = bool(names.stem(name) & names.THINGS)
        return is_thing, not is_unique(cells), len(set(cells)) > FEW_VALUES, names.is_id_named(name)

    def question(self, cause: str = "", likely: Pair | None = None) -> InputError:
        """Ask for the ends, with all the options that the likeliest answer needs."""
        table = self.table
        candidates = self._candidates if self._candidates[1:] else self._usable
        best = sorted(sorted(candidates, key=self._likelihood, reverse=True)[:2])
        ends = likely or sorted(best, key=lambda column: not names.stem(table.names[column]) & names.ACTORS)
        source, target = (table.names[end] if table.has_header else str(end + 1) for end in ends)
        options = f"--source-column {quote(source)} --target-column {quote(target)}"
        kinds = names.kinds_of(source, target)
        if kinds and not self.spec.source_type:
            options += f" --source-type {kinds[0]} --target-type {kinds[1]}"
        if any("" in self._cells(end) for end in ends):
            options += " --unknown-ids drop"
        listed = ", ".join(table.names[column] for column in candidates[:12])
        return InputError(
            f"{table}: cannot tell which of {listed} are an edge's ends. {cause}Name them, as in: {options}"
        )

    def _of_type(self, kind: str | None) -> int | None:
        if not kind or self.spec.source_type == self.spec.target_type:
            return None
        exact = self.table.find(kind)
        found = self._named(lambda name: names.stem(name) and names.stem(name) == names.stem(kind))
        if exact is None and len(found) == 1:
            return found[0]
        return exact

    def _by_neo4j(self) -> Pair | None:
        for start, end in ((":START_ID", ":END_ID"), ("^_start$", "^_end$")):
            found = [
                [c for c, name in enumerate(self.table.names) if re.search(f"(?i){each}", name)]
                for each in (start, end)
            ]
            if all(found):
                return found[0][0], found[1][0]
        return None

    def _by_sides(self) -> Pair | None:
        """Columns that are called just source and target, or src_id and dst_id."""
        pairs = self._pairs(lambda a, b: names.is_only(a, names.SOURCE_WORDS) and names.is_only(b, names.TARGET_WORDS))
        literal = [pair for pair in pairs if [self.table.names[end].lower() for end in pair] == ["source", "target"]]
        alike = [pair for pair in pairs if names.difference(*(self.table.names[end] for end in pair))]
        found = literal or alike or pairs
        if len(found) != 1:
            return None
        others = [column for column in self._candidates if column not in found[0]]
        is_vague = all(self.table.names[end].lower() in names.VAGUE_WORDS for end in found[0])
        have_ids = sum(names.is_id_named(self.table.names[column]) for column in others) > 1
        if is_vague and others[1:] and (have_ids or self._is_a_span(found[0])):
            raise self.question(likely=(others[0], others[1]))
        varied = [column for column in others if self._is_varied(column)]
        are_channels = not any(map(self._is_varied, found[0])) and not overlap(*map(self._cells, found[0]))
        if are_channels and varied[1:]:
            raise self.question(likely=(varied[0], varied[1]))
        return found[0]

    def _is_varied(self, column: int) -> bool:
        return len(set(self._cells(column))) > FEW_VALUES

    def _is_one_of(self, column: int, kinds: set[str]) -> bool:
        return bool(names.stem(self.table.names[column]) & kinds)

    def _is_a_span(self, pair: Pair) -> bool:
        starts, stops = map(self._cells, pair)
        if not all_match(starts + stops, r"\d+") or overlap(starts, stops) > 0:
            return False
        return all(int(start) <= int(stop) for start, stop in zip(starts, stops, strict=True) if start and stop)

    def _is_rival(self, column: int, ends: Pair) -> bool:
        """Whether a further column holds things of its own: many, which recur, and which no end decides."""
        cells = self._cells(column)
        distinct = len(set(cells))
        if any(self._is_one_of(end, names.EVENTS) for end in ends):
            return True
        if all(self._is_one_of(end, names.THINGS) and not is_unique(self._cells(end)) for end in ends):
            return False
        if any(is_unique(self._cells(end)) for end in ends):  # That end may be the row's own key.
            return 2 < distinct < len(cells) and not self._is_decided(column, ends)
        is_amount = all_match(cells, r"-?[\d.,]+") and not names.stem(self.table.names[column]) & names.THINGS
        return not is_amount and FEW_VALUES < distinct <= len(cells) / 2 and not self._is_decided(column, ends)

    def _is_decided(self, column: int, ends: Pair) -> bool:
        """Whether it only describes one end, as an item's title does."""
        recurring = [self._cells(end) for end in ends if not is_unique(self._cells(end))]
        return any(len(set(zip(ids, self._cells(column), strict=False))) == len(set(ids)) for ids in recurring)

    def _by_elimination(self) -> Pair | None:
        """The only two columns that may hold ids, or that are named so."""
        if len(self._candidates) == 2:
            has_key = any(
                self._is_one_of(each, names.EVENTS) and is_unique(self._cells(each)) for each in self._candidates
            )
            return None if has_key and self._usable[2:] else (self._candidates[0], self._candidates[1])
        with_ids = self._named(names.is_id_named)
        opposite = self._pairs(names.are_opposite)
        opposite = [pair for pair in opposite if set(pair) <= set(with_ids)] or opposite
        if len(opposite) == 1 and len(set(with_ids) - set(opposite[0])) < 2 + 2 * (opposite[0][0] in with_ids):
            return opposite[0]
        if len(with_ids) == 2:
            pair = with_ids[0], with_ids[1]
            others = [column for column in self._candidates if column not in pair]
            is_plain = pair in self._pairs(names.are_numbered) or not any(self._is_rival(each, pair) for each in others)
            return pair if is_plain else None
        numbered = self._pairs(names.are_numbered)
        if numbered == [tuple(self._candidates[:2])]:
            return numbered[0]
        return None

    def _oriented(self, pair: Pair) -> Pair:
        """The pair, turned round if a name says that it lies the other way."""
        first, second = pair
        is_turned = first == self._of_type(self.spec.target_type) or second == self._of_type(self.spec.source_type)
        is_turned |= names.is_only(self.table.names[first], names.TARGET_WORDS)
        is_turned |= names.is_only(self.table.names[second], names.SOURCE_WORDS)
        types = self.spec.source_type or "", self.spec.target_type or ""
        wanted = [bool(names.stem(kind) & names.ACTORS) for kind in types]
        is_turned |= wanted[0] != wanted[1] and wanted == [
            self._is_one_of(end, names.ACTORS) for end in (second, first)
        ]
        return (second, first) if is_turned else pair

    def _with_header(self) -> Pair:
        source = self._of_type(self.spec.source_type)
        target = self._of_type(self.spec.target_type)
        if source is not None and target is not None and source != target:
            return source, target
        found = self._by_neo4j() or self._by_sides()
        if found:
            return found
        found = self._by_elimination()
        if found is None or not {source, target} - {None} <= set(found):
            raise self.question()
        return self._oriented(found)

    def _without_header(self) -> Pair:
        """The first two columns, or the outer two of a triple such as `cat eats rat`."""
        first, second, third = map(self._cells, range(3))
        if all_match(first, r"[(\[{][^)\]}]*"):
            raise self.question(f"Ids such as {first[0]} start with a bracket, so remove the brackets. ", (0, 1))
        if len(first) == 2 and len(self._sample) > 4 and all(all_match(c, r"\d+") for c in self._sample.values()):
            raise self.question("Transpose it if it is PyG's edge_index, which has two long rows. ", (0, 1))
        if not third:
            return 0, 1
        are_apart = not overlap(first, second)
        are_numbers = all_match(third, r"[-\d.,e]+")  # Those may be ratings, which some ids equal by chance.
        if are_apart and overlap(first, third) > ONE_SET * are_numbers:
            is_a_relation = not overlap(second, third) and len(set(second)) < min(len(set(first)), len(set(third)))
            if is_a_relation and len(self._usable) == 3 and not all_match(second, r"\d+"):
                return 0, 2
            if is_a_relation or not are_numbers:
                raise self.question("Column 1 has ids in common with column 3, and none with column 2. ", (0, 2))
        rises = all_match(first, r"\d+") and all(int(a or 0) < int(b or 0) for a, b in pairwise(first))
        is_telling = rises and (are_apart or len(first) >= TELLING_ROWS)
        is_a_key = all_match(first, f"{_DATE}|{_EPOCH}") or (
            is_unique(first) and not is_unique(third) and not are_numbers
        )
        may_be_ids = self._is_varied(2) and self._may_hold_ids(2) and not all_match(third, _EPOCH)
        if (are_apart and is_a_key and may_be_ids) or ((are_apart or is_telling) and overlap(second, third) >= ONE_SET):
            raise self.question("Column 1 may be a time or a row's number. ", (1, 2))
        return 0, 1

    def _partner_of(self, end: int, side_words: set[str]) -> int:
        if not self.table.has_header:
            return next(column for column in self._usable if column != end)
        for test in (lambda name: names.is_only(name, side_words), lambda _: True, names.is_id_named):
            found = [column for column in self._named(test) if column != end]
            if len(found) == 1:
                return found[0]
        raise self.question()

    def find(self) -> Pair:
        """The source's column, and the target's."""
        table = self.table
        spec = self.spec
        if len(self._usable) < 2:
            raise InputError(f"{table} has one column, and an edge needs two. If that is wrong, set --separator.")
        if spec.source_column:
            source = table.column(spec.source_column, "--source-column")
        if spec.target_column:
            target = table.column(spec.target_column, "--target-column")
        if not (spec.source_column or spec.target_column):
            return self._with_header() if table.has_header else self._without_header()
        if not spec.source_column:
            source = self._partner_of(target, names.SOURCE_WORDS)
        if not spec.target_column:
            target = self._partner_of(source, names.TARGET_WORDS)
        if source == target:
            raise InputError(
                f"Both ends of an edge are column {table.names[source]}. Check --source-column and --target-column."
            )
        return source, target


def _are_sides(first: str, second: str) -> bool:
    is_x_and_y = names.difference(first, second) == ("x", "y")
    return names.are_opposite(first, second) or names.are_numbered(first, second) or is_x_and_y


def stated_kinds(table: Table, ends: Pair) -> list[tuple[str, str]]:
    """The first few pairs of kinds that columns such as source_type and target_type state, if any two differ."""
    typing = [c for c, name in enumerate(table.names) if set(words(name)) & names.TYPE_WORDS and c not in ends]
    pair = next((each for each in permutations(typing, 2) if _are_sides(*(table.names[c] for c in each))), None)
    found: dict[tuple[str, str], None] = {}
    for chunk in table.chunks(pair) if pair else ():
        assert pair is not None
        sources, targets = (pc.utf8_lower(chunk.text(column).fill_null("")).to_pylist() for column in pair)
        found |= dict.fromkeys(row for row in zip(sources, targets, strict=True) if all(row))
        if len(found) > FEW_VALUES:
            break
    differing = [row for row in found if row[0] != row[1]]
    return differing and differing + [row for row in found if row[0] == row[1]]
