"""Writes the tables of docs/settings.md from the settings' own help. Run it after changing a setting."""

import json
from pathlib import Path

from scalegcl import config
from scalegcl.base.settings import Section
from scalegcl.config.schema import schema_for
from scalegcl.graph.store import Shape
from scalegcl.methods.registry import METHODS, method_class

PAGE = Path(__file__).with_name("settings.md")
START = "<!-- From here on, settings_tables.py writes this page. -->\n"
END = "<!-- Up to here. -->\n"
# Graphs that differ in all that the default recipe goes by.
GRAPHS = [
    Shape(nodes, 20 * nodes, features, labelled=1, classes=2)
    for nodes, features in ((1000, 8), (10**5, 1000), (10**8, 128))
]
# The recipe takes these from the graph's content, which those shapes do not have.
BY_CONTENT = {"embed.unit_rows", "embed.propagated_share", "output.alone", "output.directions", "train.check"}


def _shown(value: object) -> str:
    if value == "":
        return "none"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _rows(section: type[Section], prefix: str, method: str) -> list[str]:
    resolved = [dict(config.flatten(config.resolve({"method": method}, shape).model_dump())) for shape in GRAPHS]
    rows = []
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            rows += _rows(type(field.default), f"{name}.", method)
            continue
        key = prefix + name
        values = {_shown(settings[key]) for settings in resolved}
        if field.default == "auto":
            given = "`auto`"
        else:
            if len(values) > 1 or key in BY_CONTENT:
                given = "[by the rule](#the-default-recipe)"
            else:
                given = values.pop()
        base = ""
        if given != _shown(field.default):
            base = _shown(field.default)
        rows.append(f"| `{key}` | {given} | {base} | {field.description} |")
    return rows


def _table(title: str, rows: list[str]) -> str:
    return "\n".join(
        [f"## {title}", "", "| Key | Your graph gets | Without a recipe | Meaning |", "|---|---|---|---|", *rows, ""]
    )


def page() -> str:
    general = [row for row in _rows(schema_for("ggd"), "", "ggd") if not row.startswith("| `ggd.")]
    tables = [_table("All methods", general)]
    for method in METHODS:
        rows = _rows(method_class(method).Options, f"{method}.", method)
        if rows:
            tables.append(_table(f"Only for {method}", rows))
    text = PAGE.read_text()
    return text.partition(START)[0] + START + "\n" + "\n".join(tables) + "\n" + END + text.partition(END)[2]


if __name__ == "__main__":
    PAGE.write_text(page())
