"""What the names of an edge table's columns say about its ends."""

import re
from os.path import commonprefix

from scalegcl.columns.names import NEUTRAL_WORDS, TIME_WORDS, last_word, word_set, words

SOURCE_WORDS = word_set("source src from start head citing follower sender parent origin")
TARGET_WORDS = word_set("target tgt dst dest destination to end tail cited followee receiver child")
VAGUE_WORDS = {"start", "end", "from", "to", "head", "tail"}  # These may as well be times or amounts.
NUMBERING_WORDS = {"no", "nr", "num", "number", "code"}
TYPE_WORDS = {"type", "kind", "label", "labels", "class"}
# A column with one of these in its name says something of an edge, and is none of its ends.
MEASURE_WORDS = word_set("weight rating stars count score amount value price cost fee quantity qty duration relation")
MEASURE_WORDS |= TIME_WORDS | TYPE_WORDS | {"split"}
# Things that users and items are. Two different ones do not share their ids.
ACTORS = word_set("user customer client member account author person visitor session student patient gene drug")
ACTORS |= word_set("reviewer viewer reader listener shopper player")
THINGS = ACTORS | word_set("item product stock sku asin movie film book song track page paper article merchant disease")
THINGS |= word_set("store shop")
# What a row itself is
EVENTS = word_set("order transaction txn invoice review event payment purchase record trip interaction")
# What one node is to another of its kind
RELATIVES = word_set(
    "friend neighbor neighbour contact partner peer follow followed following manager supervisor mentor reference "
    "referrer referred related similar other recipient beneficiary counterparty seller debtor winner whom boss"
)


def stem(name: str) -> set[str]:
    """The words that say what a column identifies, in the singular: user for UserIDs."""
    telling = [word for word in words(name) if word not in NEUTRAL_WORDS | NUMBERING_WORDS]
    return {re.sub(r"(?<=[^s])s$", "", word) for word in telling}


def is_only(name: str, known: set[str]) -> bool:
    """Whether the name says nothing but these words: src_id says only src."""
    telling = set(words(name)) - NEUTRAL_WORDS
    return bool(telling) and telling <= known


def is_id_named(name: str) -> bool:
    """Whether it names the id of something other than the row itself."""
    named = set(words(name))
    return bool(named & NEUTRAL_WORDS) and "edge" not in named and named != {"id"}


def is_measure(name: str) -> bool:
    """Whether it names something that is said of an edge, or the edge's own id."""
    named = set(words(name))
    if named == {"id"} or named == {"edge", "id"}:
        return True
    return bool(named & MEASURE_WORDS) and last_word(name) not in NEUTRAL_WORDS


def difference(first: str, second: str) -> tuple[str, str] | None:
    """The one word in which two names differ, if they do in just one."""
    if len(words(first)) != len(words(second)):
        return None
    differing = [pair for pair in zip(words(first), words(second), strict=True) if pair[0] != pair[1]]
    return differing[0] if len(differing) == 1 else None


def are_opposite(first: str, second: str) -> bool:
    """Whether they are like from_account and to_account, or payer and payee."""
    one, other = difference(first, second) or ("", "")
    is_done_to = one.endswith(("er", "or")) and other == one[:-2] + "ee"
    return is_done_to or (one in SOURCE_WORDS and other in TARGET_WORDS)


def are_numbered(first: str, second: str) -> bool:
    """Whether they are like protein1 and protein2."""
    return "".join(difference(first, second) or ()) in ("01", "12", "23", "ab", "bc", "uv", "ij")


def kinds_of(first: str, second: str) -> tuple[str, str] | None:
    """The two kinds of thing that these names stand for, if they do: user and item, but not payer and payee."""
    sides = SOURCE_WORDS | TARGET_WORDS | {"column"}
    one, other = ({word for word in stem(name) - sides if len(word) > 1 and word.isalpha()} for name in (first, second))
    if not one or not other or one & other or (one | other) & RELATIVES:
        return None
    kinds = "_".join(sorted(one)), "_".join(sorted(other))
    are_forms_of_one_word = len(commonprefix(kinds)) >= max(3, min(map(len, kinds)) - 2)
    is_within = kinds[0].endswith(kinds[1]) or kinds[1].endswith(kinds[0])  # author and coauthor
    return None if are_forms_of_one_word or is_within else kinds
