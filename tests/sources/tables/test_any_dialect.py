"""A random table, in a random dialect and encoding, gives the clean table's graph or a question."""

import csv

import numpy as np
import pandas as pd
import pytest

from scalegcl import InputError
from tests.sources.tables.support import load, write
from tests.support import temporary_folder

DATES = "%Y-%m-%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%B %d, %Y", "%Y%m%d", "%d-%b-%y"
NAMES = ["Café Müller", "O'Neil & Sons", "Smith, John", "Zoë", "A;B", 'The "Best"']


def tables(rng):
    count = rng.integers(25, 60)
    ids = np.array(list(map(str(rng.choice(["{}", "c{}", "Café {}"])).format, range(count))))
    days = pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(2000, size=3 * count), "D")
    nodes = {"id": ids, "spend": rng.lognormal(7, 2, count).round(2), "joined_on": days[:count]}
    nodes |= {"shop": rng.choice(NAMES, count), "label": rng.choice(["stay", "leave"], count)}
    nodes["spend"][rng.random(count) < 0.1] = np.nan
    edges = {"source": rng.choice(ids, 3 * count), "target": rng.choice(ids, 3 * count), "date": days}
    return pd.DataFrame(edges | {"amount": rng.normal(0, 900, 3 * count).round(2)}), pd.DataFrame(nodes)


def money(value, grouping, decimal, form):
    marks = {".": ".,", ",": ",."}[decimal]
    text = form.format(f"{abs(value):{grouping}.2f}".translate(str.maketrans(".,", marks)))
    if value >= 0:
        return text
    return f"({text})" if form == "${}" else f"-{text}"


def saved(frame, rng):
    frame = frame.sample(frac=1, random_state=rng).rename(columns=rng.choice([str, str.upper, str.title]))
    if rng.random() < 0.15:
        frame.to_excel(path := temporary_folder() / "table.xlsx", index=False, startrow=rng.integers(3))
        return path
    style = rng.choice(["", ","]), rng.choice([".", ","]), rng.choice(["{}", "${}", "{} €"])
    for name in frame.select_dtypes(float):
        frame[name] = frame[name].map(lambda value: money(value, *style), na_action="ignore")
    text = frame.to_csv(
        index=False,
        sep=str(rng.choice([*",;\t|"])),
        na_rep=rng.choice(["", "NA", "null"]),
        date_format=str(rng.choice(DATES)),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]).item(),
        lineterminator=rng.choice(["\n", "\r\n"]),
    )
    title = rng.choice(["", "Monthly export\n\n"])
    return write((title + text).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])), "table.csv")


def contents(graph):
    """The stored arrays and what they mean. The fingerprint also tells whether numbers were written with a currency."""
    files = {name: (graph.folder / name).read_bytes() for name in graph.manifest["files"]}
    columns = [(each["name"], each["encoding"], each["width"]) for each in graph.manifest["columns"]]
    return files, columns, graph.manifest["fields"], graph.manifest["class_names"]


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 200), marks=pytest.mark.long)], ids=["few", "many"])
def test_a_table_in_any_dialect_gives_the_clean_tables_graph_or_a_question(seeds):
    questions = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        frames = tables(rng)
        clean = load(*(frame.to_csv(index=False) for frame in frames))
        try:
            assert contents(load(*(saved(frame, rng) for frame in frames))) == contents(clean), seed
        except InputError as error:
            questions.append(f"{seed}: {error}")
    assert len(questions) <= len(seeds) // 20, questions
