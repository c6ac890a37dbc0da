"""The tables of GGD's and GRADE's papers, from `scalegcl compare`, with the published figures in brackets.

Run it again to resume. A finished cell is kept in --out, and the tables show every cell that is there.
"""

import argparse
import json
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from common import machine

from scalegcl import api, config
from scalegcl.base.errors import InputError
from scalegcl.commands import compare as comparison
from scalegcl.machine import gpus
from scalegcl.methods.registry import method_class
from scalegcl.pipeline.job import RunJob
from scalegcl.report.summary import BASELINES, spread_text
from scalegcl.storage.location import Location

PUBLISHED = tomllib.loads(Path(__file__).with_name("published.toml").read_text())
PUBLISHED_EPOCH_MS = {("ggd", "ogbn-products"): 766_000, ("ggd", "ogbn-papers100M"): 33_300_000}
CITATION = ["cora", "citeseer", "pubmed"]
AMAZON = ["photo", "computers"]


@dataclass(frozen=True)
class Variant:
    """Its runs are kept under `name`, so that one model serves every table and split that it can."""

    name: str
    method: str
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    title: str
    paper: str
    rows: dict[str, Variant]
    columns: list[tuple[str, str]]  # a split and a score
    controls: bool = False

    def graphs(self, asked: list[str]) -> list[str]:
        return [graph for graph in asked if self.paper == "ggd" or graph != "pubmed"]


def plain(*methods: str) -> dict[str, Variant]:
    return {method: Variant(method, method) for method in methods}


def ablated(name: str, *randomness: str) -> dict[str, Variant]:
    return {name: Variant(name, "grade", {f"grade.random_{each}": False for each in randomness})}


BARE = {
    "encoder": {"layers": 1, "width": 512, "scaling": "row", "layer_norm": False},
    "train": {"epochs": 200, "learning_rate": 1e-3},
    "ggd": {"projector_layers": 0, "feature_drop": 0.2, "edge_drop": 0},
    "embed.hops": 0,
}
LOGITS = {
    f"logit-{kind}": Variant(f"logit-{kind}", "ggd", BARE | {"ggd.logit": kind})
    for kind in ("sum", "mean", "min", "max", "linear")
}
ABLATIONS = (
    {"whole": Variant("grade", "grade")}
    | ablated("no-random-interpolation", "interpolation")
    | ablated("no-random-deletion", "deletion")
    | ablated("neither", "interpolation", "deletion")
)
GGD_ROWS = plain("ggd", "supervised", "dgi", "grace", "bgrl", "gbt")
GRADE_ROWS = plain("grade", "ggd", "supervised", "dgi", "grace", "cca-ssg")
FAIRNESS = [("supervised", score) for score in ("tail_accuracy", "group_mean", "bias")]
TABLES = [
    Table("GGD: test accuracy", "ggd", GGD_ROWS | plain("cca-ssg"), [("public", "test")], controls=True),
    Table("GGD: milliseconds an epoch", "ggd", GGD_ROWS | plain("cca-ssg"), [("public", "epoch_ms")]),
    Table("GGD: how a node's vector becomes its logit", "ggd", LOGITS, [("public", "test")]),
    Table("GRADE: Micro-F1", "grade", GRADE_ROWS, [("supervised", "test"), ("semi-supervised", "test")], controls=True),
    Table("GRADE: fairness, on the supervised split", "grade", GRADE_ROWS, FAIRNESS, controls=True),
    Table("GRADE: ablation, on the supervised split", "grade", ABLATIONS, [("supervised", "test"), FAIRNESS[2]]),
]
HEADINGS = {"test": "accuracy", "tail_accuracy": "tail", "group_mean": "G.Mean", "bias": "Bias"}


def cell_file(out: Path, graph: str, variant: Variant, split: str) -> Path:
    return out / "cells" / f"{graph}.{variant.name}.{split}.json"


def measure(options: argparse.Namespace, graph: str, variant: Variant, split: str) -> None:
    file = cell_file(options.out, graph, variant, split)
    asked = {"seeds": options.seeds, "set": options.set}
    if file.exists() and json.loads(file.read_text())["asked"] == asked:
        return
    # The Amazon graphs have no public split, and get GGD's random 10/10/80 one.
    flags = {"split": "auto" if split == "public" else split, "device": options.device}
    given = config.gather(None, options.set, checked=False, controls=variant.name in ("ggd", "grade"), **flags)
    if method_class(variant.method).trains_on:
        name = f"{variant.name}.{split}"
    else:
        name = variant.name
    folder = options.out.absolute() / "runs" / graph / name
    root = api.absolute_root(options.data_root)
    job = RunJob(str(folder), api.absolute(graph), root, config.merge({"recipe": "paper"}, variant.settings, given))
    rows = comparison.compare(job, [variant.method], options.seeds, api.perform)["rows"]
    resolved = tomllib.loads(next(folder.glob("*/config.toml")).read_text())
    cell = {"asked": asked, "machine": machine(), "epochs": resolved["train"]["epochs"], "rows": rows}
    Location(file).write_bytes(json.dumps(cell, indent=1).encode())


def published(table: Table, row: str, graph: str, split: str, score: str) -> float | None:
    if score == "epoch_ms":
        return PUBLISHED_EPOCH_MS.get((row, graph))
    paper = PUBLISHED[table.paper]
    return dict(zip(paper["graphs"], paper.get(split, {}).get(score, {}).get(row, []), strict=False)).get(graph)


def ours(file: Path, score: str, baseline: str | None) -> str:
    if file.exists():
        cell = json.loads(file.read_text())
    else:
        cell = {"rows": []}
    for row in (row for row in cell["rows"] if row["control"] == baseline):
        if score == "epoch_ms":
            return spread_text(row["train_seconds"], 1000 / max(cell["epochs"], 1), 0)
        return spread_text(row[score], 100, 2 if score == "bias" else 1) or "undefined"
    return "not measured"


def markdown(table: Table, graphs: list[str], out: Path) -> str:
    columns = [(graph, *column) for graph in table.graphs(graphs) for column in table.columns]
    several_splits = len({split for split, _ in table.columns}) > 1
    head = [
        graph if len(table.columns) == 1 else f"{graph}, {split if several_splits else HEADINGS[score]}"
        for graph, split, score in columns
    ]
    rows = [(name, variant, None) for name, variant in table.rows.items()]
    rows += [(title, rows[0][1], baseline) for baseline, title in BASELINES.items() if table.controls]
    lines = [["", *head], ["---"] * (len(head) + 1)]
    for name, variant, baseline in rows:
        lines.append([name])
        for graph, split, score in columns:
            theirs = published(table, name, graph, split, score)
            text = ours(cell_file(out, graph, variant, split), score, baseline)
            lines[-1].append(text if theirs is None else f"{text} ({theirs:,})")
    return "\n".join([f"### {table.title}", "", *(f"| {' | '.join(line)} |" for line in lines), ""])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", help="such as ogbn-arxiv,cora. Default: the citation graphs, and on a GPU Amazon's")
    parser.add_argument("--seeds", type=int, help="default: 10 on a GPU, and 3 on a CPU")
    parser.add_argument("--rows", help="measure only these, such as ggd,grade; '' only prints")
    parser.add_argument("--data-root")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("results/papers"))
    options = parser.parse_args(arguments)
    on_gpu = gpus.choose(config.resources_of({"resources": {"device": options.device}})).is_gpu
    if options.graphs:
        graphs = options.graphs.split(",")
    else:
        if on_gpu:
            graphs = CITATION + AMAZON
        else:
            graphs = CITATION
    options.seeds = options.seeds or (10 if on_gpu else 3)

    cells = [
        (graph, variant, split)
        for table in TABLES
        for variant in table.rows.values()
        for graph in table.graphs(graphs)
        for split, _ in table.columns
    ]
    names = list(dict.fromkeys(["ggd", "grade", *(variant.name for _, variant, _ in cells)]))
    if options.rows is None:
        wanted = names
    else:
        wanted = list(filter(None, options.rows.split(",")))
    unknown = set(wanted) - set(names)
    if unknown:
        parser.error(f"there is no row {', '.join(sorted(unknown))}. The rows are {', '.join(names)}")
    failures = set()
    for graph, variant, split in (cell for name in wanted for cell in cells if cell[1].name == name):
        try:
            measure(options, graph, variant, split)
        except InputError as error:
            failures.add(f"{variant.name} on {graph} is not measured: {error}")

    page = "\n".join(markdown(table, graphs, options.out) for table in TABLES if table.graphs(graphs))
    Location(options.out / "tables.md").write_bytes(page.encode())
    print(page)
    if failures:
        raise SystemExit("\n".join(sorted(failures)))


if __name__ == "__main__":
    main()
