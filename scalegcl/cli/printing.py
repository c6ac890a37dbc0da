"""Results on standard output."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from scalegcl.base.progress import printable
from scalegcl.base.sizes import human
from scalegcl.pipeline.job import AnswerJob, EmbedJob, ExportJob, Job, PrepareJob, RunJob, TrainJob
from scalegcl.report.graphs import graph_summary
from scalegcl.report.headline import headline, next_steps
from scalegcl.report.predictions import prediction_summary
from scalegcl.report.recommendations import recommendation_summary
from scalegcl.report.summary import comparison_table, percent, score_tables
from scalegcl.report.verdict import left_out

Result = dict[str, Any]


def line(text: object, file: TextIO | None = None) -> None:
    """Print a line, with any control characters spelled out."""
    print(printable(text), file=file)


def warn(warnings: Iterable[str]) -> None:
    """Print warnings on standard error."""
    for warning in warnings:
        line(f"Warning: {warning}", file=sys.stderr)


def show(result: Any, as_json: bool, describe: Callable[[Any], None]) -> None:
    """Print a result as JSON, or else in words."""
    if as_json:
        line(json.dumps(result, indent=1))
    else:
        describe(result)


def _answers(job: AnswerJob, results: Result) -> None:
    if "run" in results:
        outcome(RunJob(job.folder), dict(results["run"]), as_json=False)
    if "predict" in results:
        predictions(results["predict"])
        warn(results["predict"]["warnings"])
    if "recommend" in results:
        recommendations(results["recommend"])


def outcome(job: Job, result: Result, as_json: bool) -> None:
    """Print a job's result, and its warnings."""
    if isinstance(job, AnswerJob):
        _answers(job, result)
        return
    describe = {PrepareJob: graph, TrainJob: model, EmbedJob: export, ExportJob: export, RunJob: metrics}[type(job)]
    result = result | {"warnings": result.get("notes", result).get("warnings", [])}
    stored = result["warnings"]
    said = result.pop("job_warnings", [])
    show(result | {"warnings": [*said, *stored]}, as_json, lambda _: describe(result, job.outputs[0]))
    warn(stored)


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for number, title in enumerate(head):
        grid.add_column(Text(printable(title)), justify="right" if number else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))  # Text, so that users' ids are never read as markup
    Console(width=None if sys.stdout.isatty() else 400).print(grid)


def sections(parts: Iterable[str | tuple[list[str], list[list[str]]]]) -> None:
    """Print sentences and tables."""
    for part in parts:
        if isinstance(part, str):
            line(part)
        else:
            table(*part)
            line("")


def _refresh(found: Result | None) -> None:
    if found and found["overlap"] is not None:
        line(f"Aligned to {found['source']}: top-10 overlap {found['overlap']:.2f}, drift {found['drift']:.4f}")


def metrics(result: Result, run: str) -> None:
    """Print how good a run's vectors are, and what to do with them."""
    graph = result["graph"]
    kind = "synthetic, " if result["synthetic"] else ""
    line(f"{graph['name']} ({kind}{graph['nodes']:,} nodes, {graph['edges']:,} edges)")
    sections([*headline(result), "", *score_tables(result)])
    _refresh(result.get("refresh"))
    seconds = (f"{stage} {value:.1f}" for stage, value in result["seconds"].items() if value is not None)
    line(f"Seconds: {', '.join(seconds)}")
    line(f"Embeddings: {run}/embeddings.npy\nReport: {run}/report.html")
    exported = result.get("export")
    if exported:
        export(exported, exported["out"])
        warn(exported["warnings"])
    sections(next_steps(result, run))


def model(result: Result, run: str) -> None:
    """Print what training did."""
    steps = result["model"]["steps"]
    seconds = result["seconds"]["train"]
    line(f"Trained for {steps:,} steps in {seconds:.1f} s: {run}/model.safetensors")
    _refresh(result["model"].get("refresh"))


def export(result: Any, place: str) -> None:
    """Print what an export holds."""
    from scalegcl.storage.exports import gone_files
    from scalegcl.storage.location import Location

    line(f"{result['rows']:,} × {result['width']} {result['precision']} embeddings are in {place}")
    changes = result.get("changes")
    if changes:
        line(f"Since {changes['since']}: {changes['new']:,} new, {changes['moved']:,} moved, {changes['gone']:,} gone")
        gone = gone_files(Location(place), "shards" in result)
        line(f"The ids that are gone: {gone['gone table']}, and for a spreadsheet {gone['gone']}")


def graph(result: Result, place: str) -> None:
    """Print how a graph was read, and its sizes."""
    sections(graph_summary(result, place))


def jobs(summaries: list[Result]) -> None:
    """Print a table of a cluster's jobs."""
    starts = [
        f"{datetime.fromtimestamp(each['started']):%Y-%m-%d %H:%M}" if each["started"] else "" for each in summaries
    ]
    rows = [
        [each["id"], each["status"], start, each["out"] or ""] for each, start in zip(summaries, starts, strict=True)
    ]
    table(["Job", "status", "started", "out"], rows)


def job(summary: Result) -> None:
    """Print how one job stands."""
    line(f"{summary['id']} {summary['status']}: {summary['message']}")


def comparison(summary: Result) -> None:
    """Print a comparison's table and its winner."""
    line(f"{summary['graph']['name']}: mean ± standard deviation over {summary['seeds']} seeds")
    table(*comparison_table(summary))
    if summary["winner"]:
        line(f"Best on validation data: {summary['winner']}")


def plan(result: Result) -> None:
    """Print a plan."""
    tile = result["tile"]
    budgets = result["budgets"]
    places = {"gpu": "on the GPU", "host": "in RAM", "disk": "on disk"}
    line(f"{result['nodes']:,} nodes, {result['edges'] // 2:,} edges, {result['steps']:,} steps on {result['device']}")
    line("Placement: " + ", ".join(f"{name} {places[place]}" for name, place in result["placement"].items()))
    if tile["graph_streamed"]:
        streamed = ", with the graph streamed through the GPU"
    else:
        streamed = ""
    line(f"Inference: tiles of {tile['rows']:,} rows × {tile['columns']} columns{streamed}")
    rows = [[name, *map(human, usage.values())] for name, usage in result["stages"].items()]
    table(
        ["Peak", "GPU", "RAM", "new disk", "of it in the cache"],
        [*rows, ["budget", human(budgets["gpu_memory"]), human(budgets["memory"]), "", ""]],
    )
    line(f"Kept on disk: the store, {human(result['store_bytes'])}, and the export, {human(result['export_bytes'])}")
    if result["left_out"]:
        line(left_out(result["left_out"]))


def diagnosis(found: Result) -> None:
    """Print what `doctor` found."""
    line("Versions: " + ", ".join(f"{name} {version or 'absent'}" for name, version in found["versions"].items()))
    line(f"Host: {found['cores']} cores, {human(found['memory'])} of memory")
    for folder, free in found["disk"].items():
        line(f"Disk: {human(free)} free for {folder}")
    line(f"NVIDIA driver: {found['driver'] or 'none'}")
    for number, gpu in enumerate(found["cards"]):
        sizes = ""
        if "memory" in gpu:
            sizes = f", compute capability {gpu['capability']}, {human(gpu['memory'])}"
        line(f"GPU {number}: {gpu['name']}{sizes}")
    line(f"Device: {found['device']}\n")
    table(["Check", "result", ""], [check.values() for check in found["checks"]])
    warn(found["warnings"])


def neighbors(found: list[Result]) -> None:
    """Print one node's nearest nodes."""
    if not found:
        line("This node gets no list: it has no edges or columns to go by, or there is no other node to list")
        return
    about = found[0]
    head = [about.get("type", "id"), about.get("measure", "cosine")]
    rows = [[each["id"], f"{each['similarity']:.4f}"] for each in found]
    if "name" in about:
        head.append("name")
        rows = [[*row, each["name"] or ""] for row, each in zip(rows, found, strict=True)]
    table(head, rows)


def lists(result: Result) -> None:
    """Print how every node's list was found."""
    for each in result["searches"]:
        kinds = ""
        if each["from"]:
            kinds = f" from {each['from']} to {each['to']}"
        if each["exact"]:
            how = "exactly"
        else:
            how = f"with FAISS, which found {percent(each['recall'])}% of a sample's true lists"
        line(f"Searched{kinds} by {each['measure']}, {how}")
    if result["without_list"]:
        line(f"{result['without_list']:,} nodes got no rows, having no edges or columns to go by")
    line(f"{result['rows']:,} rows are in {result['out']}")


def recommendations(result: Result) -> None:
    """Print how good the ranker is, and its lists or where they are."""
    sections(recommendation_summary(result))
    if "out" in result:
        line(f"{result['rows']:,} rows are in {result['out']}")


def predictions(result: Result) -> None:
    """Print what a predictor learnt, and how well."""
    sections(prediction_summary(result))
    line(f"{result['rows']:,} predictions are in {result['out']}")


def verified(found: Result) -> None:
    """Print what `verify` found."""
    for file, problem in found["damaged"].items():
        line(f"Damaged: {file}: {problem}")
    for file in found["unchecked"]:
        line(f"No checksum: {file}")
    line(f"{len(found['whole'])} whole, {len(found['damaged'])} damaged, {len(found['unchecked'])} without a checksum")


def cleaned(found: Result) -> None:
    """Print what `clean` freed and kept."""
    if found["items"]:
        table(["Not needed", "size"], [[each["path"], human(each["bytes"])] for each in found["items"]])
    for each in found["kept"]:
        line(f"Kept {each['path']}: {each['reason']}")
    line(f"{'Freed' if found['freed'] else 'Would free'} {human(found['bytes'])}")
