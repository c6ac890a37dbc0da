"""What `recommend` found, in words and tables."""

from typing import Any

from scalegcl.report.summary import Table, percent

Result = dict[str, Any]


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "" if value is None else str(value)


def _rows(result: Result) -> str | Table:
    found = result["found"]
    if not found:
        return "There is no node left to recommend."
    titles = {"id": result["from"] or "id", "rank": "rank", "neighbor": result["to"] or "neighbor"}
    titles |= {name: name for name in ("name", "score", "linked")}
    shown = [name for name in titles if name in found[0]]
    return [titles[name] for name in shown], [[_cell(row[name]) for name in shown] for row in found]


def _quality(result: Result) -> list[str | Table]:
    scores = result["scores"]
    if not scores:
        return ["The graph has too few edges to tell how good the lists are."]
    count = result["count"]
    which = "the latest links" if scores["chosen"] == "latest" else "links that were drawn at random"
    kind = "new or repeated" if scores["with_repeats"] else "new"
    lists = scores["lists"]
    low, high = map(percent, scores["interval"])
    rows = [[name, percent(each["recall"]), percent(each["ndcg"])] for name, each in lists.items()]
    return [
        f"Tested on {which}, which the ranker had not seen: a list of {count} held "
        f"{percent(lists['recommend']['recall'])}% of a node's {kind} links (95% interval: {low} to {high}).",
        (
            [
                f"{scores['askers']:,} nodes, {scores['new_askers']:,} of them new",
                f"Recall@{count} %",
                f"NDCG@{count} %",
            ],
            rows,
        ),
    ]


def recommendation_summary(result: Result) -> list[str | Table]:
    """How good the lists are, and any rows that were asked for."""
    parts = _quality(result)
    if result["among"] and result["scores"]:
        parts.append(f"That test could list any node. Your lists are drawn from the {result['among']:,} that you gave.")
    if "found" in result:
        parts.append(_rows(result))
    return parts
