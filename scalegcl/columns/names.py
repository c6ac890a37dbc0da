"""What a column's name says of it."""

import re

# RecBole and Neo4j state a column's type after a colon.
STATED_TYPE = (
    r"(?i)(?<=.):(token|token_seq|float|float_seq|int|long|short|double|boolean|string|date|\w*datetime)(\[\])?$"
)
ID_WORDS = {"id", "ids", "uuid", "guid", "key", "index", "idx", "unnamed"}
NEUTRAL_WORDS = {"id", "ids", "node", "vertex", "idx", "index", "key"}
CODE_WORDS = {"code", "type", "kind", "category", "cat", "zip", "zipcode", "postcode", "mcc", "country", "region"}
TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "year", "at", "unix"}
# With one of these in its name, a number that could be a time is one.
MOMENT_WORDS = TIME_WORDS | {"created", "updated", "when", "day", "dt", "epoch", "on", "since", "born", "birth", "dob"}
BIRTH_WORDS = {"birth", "born", "dob", "birthday", "birthdate"}


def word_set(text: str) -> set[str]:
    """The words of a text, which is a shorter way to list many."""
    return set(text.split())


def bare(name: str) -> str:
    """The name without a stated type: weight for weight:float."""
    return re.sub(STATED_TYPE, "", name)


def stated_type(name: str) -> str:
    """The type that a name states, in lower case, or nothing."""
    return name[len(bare(name)) + 1 :].lower()


def words(name: str) -> list[str]:
    """A name's words in lower case: user and id for userID."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", bare(name))]


def last_word(name: str) -> str:
    """The word that says what a column is: id for user_id."""
    return (words(name) or [""])[-1]


def folded(name: str) -> str:
    """A name in the one spelling by which names are compared."""
    return " ".join(name.casefold().split())


def is_row_number(name: str) -> bool:
    """Whether this is what pandas, R or a spreadsheet calls the rows' numbers."""
    return name in ("", "#") or re.match(r"(?i)unnamed: ?\d|__index_level", name) is not None


def is_id_name(name: str) -> bool:
    """Whether a column of this name identifies something."""
    first_word = (words(name) or [""])[0]
    return (
        last_word(name) in ID_WORDS or first_word in ("id", "unnamed") or not name or name.startswith("__index_level")
    )
