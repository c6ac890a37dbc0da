"""Filling the page. Jinja escapes every value, so ids and labels stay text."""

from dataclasses import dataclass
from typing import Any

import xxhash
from jinja2 import Environment, PackageLoader, StrictUndefined

from scalegcl.base.errors import InputError
from scalegcl.report import summary
from scalegcl.report.headline import headline, next_steps
from scalegcl.report.node_map import node_map
from scalegcl.storage.formats import SEAL
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import Comparison, Figures

MARK = b'<meta name="generator" content="scalegcl">'
_pages = Environment(loader=PackageLoader("scalegcl.report", "."), autoescape=True, undefined=StrictUndefined)
_pages.filters["method_title"] = summary.method_title


@dataclass(frozen=True)
class Evaluated:
    """What a page shows of a run."""

    folder: Location
    settings: dict[str, Any]  # by dotted key
    metrics: dict[str, Any]
    figures: Figures


def _images(run: Evaluated) -> list[tuple[str, str]]:
    metrics = run.metrics
    by_degree = summary.shows_degrees(metrics)
    if not (metrics.get("precision_recall") or run.figures["loss"] or by_degree):
        return []
    from scalegcl.report import charts  # matplotlib is slow to load.

    images = []
    if metrics.get("precision_recall"):
        caption = f"How many of the nodes that are taken for the class {metrics['verdict']['rarest']['name']} have it"
        images.append((f"{caption} (precision), as more of it is found (recall)", charts.precision_recall(metrics)))
    if run.figures["loss"]:
        images.append(("Training loss", charts.loss(run.figures["loss"])))
    fairness = metrics["fairness"]
    if by_degree and fairness["by_degree"]:
        caption = "Accuracy by degree, with its fitted line. Larger dots hold more nodes."
        images.append((caption, charts.accuracy_by_degree(fairness)))
    if by_degree:
        caption = f"Tail nodes (degree below {fairness['threshold']}) against head nodes"
        images.append((caption, charts.tail_and_head(metrics)))
    return images


def _section(run: Evaluated) -> dict[str, Any]:
    metrics = run.metrics
    figures = run.figures
    fairness = metrics["fairness"]
    nearest = [[each["id"], ", ".join(each["nearest"])] for each in figures.get("neighbours", [])]
    seconds = [[stage, f"{value:.1f}"] for stage, value in metrics["seconds"].items() if value is not None]
    return {
        "name": run.folder.name,
        "metrics": metrics,
        "headline": headline(metrics),
        "next": next_steps(metrics, str(run.folder)),
        "tables": summary.score_tables(metrics),
        "images": _images(run),
        "map": node_map(figures["map"]),
        "details": [
            (["A node", "its nearest, by cosine"], nearest),
            *([summary.bucket_table(fairness)] if fairness else []),
            (["Stage", "seconds"], seconds),
        ],
        "settings": run.settings,
    }


def _trailer(page: bytes) -> bytes:
    return b"\n<!-- %s%s -->\n" % (SEAL.encode(), xxhash.xxh3_64_hexdigest(page).encode())


def is_whole(page: bytes) -> bool:
    """Whether a report is undamaged. Any command may write one again, so it carries its own checksum, if any."""
    size = len(_trailer(b""))
    return page[-size:] == _trailer(page[:-size]) or page.rstrip().endswith(b"</html>")


def _write(out: Location, ours: bool, **content: object) -> None:
    if not ours and out.exists():
        with out.open() as file:
            if MARK not in file.read(1024):
                raise InputError(f"{out} exists and is not a scalegcl report. Choose another --out.")
    page = _pages.get_template("page.html").render(**content).encode(errors="replace")
    out.write_bytes(page + _trailer(page))


def write_report(runs: list[Evaluated], out: Location, ours: bool = False) -> None:
    """Write the page about some runs. With `ours`, `out` is a run's own report, whatever it holds now."""
    sections = list(map(_section, runs))
    names = [section["name"] for section in sections]
    if len(set(names)) < len(names):
        names = [run.folder.url for run in runs]
    keys = dict.fromkeys(key for section in sections for key in section["settings"])
    rows = [[key, *(section["settings"].get(key, "") for section in sections)] for key in keys]
    overview = []
    if len(runs) > 1:
        differences = [row for row in rows if len(set(map(str, row[1:]))) > 1]
        overview = [
            summary.side_by_side(names, [section["metrics"] for section in sections]),
            (["Settings that differ", *names], differences),
        ]
    _write(
        out,
        ours,
        title=", ".join(names),
        lead=None,
        overview=overview,
        sections=sections,
        settings=(["Setting", *names], rows),
    )


def write_comparison(comparison: Comparison, out: Location) -> None:
    """Write the page about a comparison."""
    lead = f"Mean ± standard deviation over {comparison['seeds']} seeds."
    if comparison["winner"]:
        lead += f" Best on validation data: {comparison['winner']}."
    _write(
        out,
        False,
        title=comparison["graph"]["name"],
        lead=lead,
        overview=[summary.comparison_table(dict(comparison))],
        sections=[],
        settings=None,
    )
