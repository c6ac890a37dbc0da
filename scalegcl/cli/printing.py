"""Results on standard output."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from scalegcl.evaluation.summary import comparison_table, score_tables
from scalegcl.planning.sizes import human
from scalegcl.runs.job import Job

Result = dict[str, Any]


def outcome(job: Job, result: Result, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result, indent=1))
    else:
        {"prepare": graph, "train": model, "embed": export}.get(job.command, metrics)(result, job.run)
    for warning in result.get("warnings", []):
        print(f"Warning: {warning}", file=sys.stderr)


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for number, title in enumerate(head):
        grid.add_column(Text(title), justify="right" if number else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(str(cell)) for cell in row))  # Text, so that users' ids are never read as markup
    Console(width=None if sys.stdout.isatty() else 400).print(grid)


def metrics(result: Result, run: str) -> None:
    graph, kind = result["graph"], "synthetic, " if result["synthetic"] else ""
    print(f"{graph['name']} ({kind}{graph['nodes']:,} nodes, {graph['edges']:,} edges), {result['steps']:,} steps")
    if result["test"]:
        for head, rows in score_tables(result):
            table(head, rows)
    seconds = (f"{stage} {value:.1f}" for stage, value in result["seconds"].items() if value is not None)
    print(f"Seconds: {', '.join(seconds)}")
    print(f"Embeddings: {run.rstrip('/')}/embeddings.npy")


def model(result: Result, run: str) -> None:
    steps, seconds = result["model"]["steps"], result["seconds"]["train"]
    print(f"Trained for {steps:,} steps in {seconds:.1f} s: {run.rstrip('/')}/model.safetensors")


def export(result: Result, place: str) -> None:
    print(f"{result['rows']:,} × {result['width']} {result['precision']} embeddings are in {place}")


def graph(result: Result, place: str) -> None:
    shape, counts = result["shape"], result["counts"]
    print(f"Prepared {result['name']} in {place}")
    print(f"Nodes: {shape['nodes']:,}, of which {counts['isolated_nodes']:,} isolated")
    print(
        f"Edges: {shape['edges'] // 2:,} undirected, from {counts['edge_rows']:,} rows "
        f"less {counts['duplicates']:,} duplicates and {counts['self_loops']:,} self loops"
    )
    print(f"Degrees: mean {shape['edges'] / shape['nodes']:.1f}, largest {counts['max_degree']:,}")
    print(f"Features: {shape['features']:,} columns")
    print(
        f"Labels: {shape['classes']:,} classes on {shape['labelled']:,} nodes" if shape["labelled"] else "Labels: none"
    )


def jobs(summaries: list[Result], as_json: bool) -> None:
    if as_json:
        print(json.dumps(summaries, indent=1))
        return
    starts = [
        f"{datetime.fromtimestamp(each['started']):%Y-%m-%d %H:%M}" if each["started"] else "" for each in summaries
    ]
    rows = [
        [each["id"], each["status"], start, each["out"] or ""] for each, start in zip(summaries, starts, strict=True)
    ]
    table(["Job", "status", "started", "out"], rows)


def job(summary: Result, as_json: bool) -> None:
    print(json.dumps(summary, indent=1) if as_json else f"{summary['id']} {summary['status']}: {summary['message']}")


def comparison(summary: Result, as_json: bool) -> None:
    if as_json:
        print(json.dumps(summary, indent=1))
        return
    print(f"{summary['graph']['name']}: mean ± standard deviation over {summary['seeds']} seeds")
    table(*comparison_table(summary))
    if summary["winner"]:
        print(f"Best on validation data: {summary['winner']}")


def plan(result: Result, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result, indent=1))
        return
    tile, budgets = result["tile"], result["budgets"]
    places = {"gpu": "on the GPU", "host": "in RAM", "disk": "on disk"}
    print(f"{result['nodes']:,} nodes, {result['edges'] // 2:,} edges, {result['steps']:,} steps on {result['device']}")
    print("Placement: " + ", ".join(f"{name} {places[place]}" for name, place in result["placement"].items()))
    streamed = ", with the graph streamed through the GPU" if tile["graph_streamed"] else ""
    print(f"Inference: tiles of {tile['rows']:,} rows × {tile['columns']} columns{streamed}")
    rows = [[name, *map(human, usage.values())] for name, usage in result["stages"].items()]
    table(
        ["Peak", "GPU", "RAM", "new disk"],
        [*rows, ["budget", human(budgets["gpu_memory"]), human(budgets["memory"]), ""]],
    )
    print(f"Kept on disk: the store, {human(result['store_bytes'])}, and the export, {human(result['export_bytes'])}")
