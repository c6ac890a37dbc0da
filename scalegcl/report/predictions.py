"""What `predict` found, in words and tables."""

from typing import Any

from scalegcl.report.summary import SCORES, Table, percent, shown

TOO_FEW = "The labels are too few to tell how good the predictions are."
MANY_CLASSES = 10

Result = dict[str, Any]


def _graph_name(graph: Result | None) -> str:
    if graph is None:  # An earlier release did not record it.
        return "the graph that it was fitted on"
    return f"the graph {graph['name']} ({graph['fingerprint'][:8]})"


def _standing(scores: Result) -> str:
    verdict = scores["verdict"]
    score = verdict["score"]
    if "interval" not in verdict:
        return TOO_FEW
    low, high = map(percent, verdict["interval"])
    text = (
        f"The {SCORES[score]} is {percent(scores['cross_validated'][score])}, with a 95% interval of {low} to {high}."
    )
    if verdict["outcome"] == "chance":
        return f"{text} That cannot be told from chance, which gives {percent(verdict['chance'])}."
    if "margin" not in verdict:
        return text
    low, high = map(percent, verdict["margin_interval"])
    return f"{text} The graph adds {percent(verdict['margin'])} points ({low} to {high}) to trees on the table alone."


def _score_table(scores: Result) -> Table:
    rows = {"with the graph": scores["cross_validated"], "trees on the table alone": scores.get("table_alone")}
    head = [f"Cross-validated on {scores['nodes']:,} nodes"]
    head += [SCORES[name] + ("" if name == "mae" else " %") for name in scores["cross_validated"]]
    return head, [[title, *map(shown, found, found.values())] for title, found in rows.items() if found]


def _cut_off_table(result: Result) -> Table:
    scores = result["scores"]
    used = result["threshold"] or 0.5
    rows = []
    for each in scores["cut_offs"]:
        title = f"{each['threshold']:g}" + (" (in the file)" if each["threshold"] == used else "")
        rows.append([title, *(percent(each[name]) for name in ("flagged", "precision", "recall"))])
    return [f"--threshold for {result['classes'][scores['positive']]}", "flagged %", "precision %", "recall %"], rows


def prediction_summary(result: Result) -> list[str | Table]:
    """What was learnt, how well, and on which graph."""
    kind = f"{len(result['classes']):,} classes" if result["classes"] else "a number"
    parts: list[str | Table] = [
        f"The target {result['target']} ({kind}) was learnt from {result['labelled']:,} labels in {result['labels']}"
    ]
    scores = result["scores"]
    if scores:
        parts += [f"These scores are from those labels, on {_graph_name(result.get('graph'))}:", _score_table(scores)]
        if "cut_offs" in scores:
            parts.append(_cut_off_table(result))
        if "verdict" in scores:
            parts.append(_standing(scores))
    else:
        parts.append(TOO_FEW)
    if len(result["classes"]) > MANY_CLASSES and all(name.isdecimal() for name in result["classes"]):
        parts.append("The classes are whole numbers. If they are amounts, add --task number.")
    if result["predicted_graph"]["fingerprint"] != result.get("graph", {}).get("fingerprint"):
        parts.append(f"The predictions are for {_graph_name(result['predicted_graph'])}, on which nothing was scored.")
    return parts
