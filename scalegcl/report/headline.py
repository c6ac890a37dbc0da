"""What a run's summary leads with, and ends in: how good, against what, with how many labels, and the next command."""

from shlex import quote
from typing import Any

from scalegcl.report.summary import SCORES, deciding, percent, scored_rows
from scalegcl.report.verdict import verdict

Metrics = dict[str, Any]


def _on_labels(metrics: Metrics) -> str:
    split = metrics["split"]
    score = deciding(metrics)
    labels = split["test"]
    if split["name"] != "cross-validated":
        labels += split["train"] + split["valid"]
    return (
        f"Test {SCORES[score]}: {percent(metrics['test'][score])}%, from a linear model on the vectors "
        f"that learnt from {split['train']:,} of the {labels:,} labels."
    )


def _on_links(links: Metrics) -> str:
    if "recall" not in links["test"]:
        return f"Link AUC: {percent(links['test']['auc'])}%, by the vectors alone."
    return (
        f"Recall@{links['k']}: {percent(links['test']['recall'])}% of the test links are among a node's "
        f"{links['k']} best matches, by the vectors alone."
    )


def _fine_tuning(record: Metrics) -> str:
    score = SCORES[record["score"]]
    if not record["step"]:
        return f"Fine-tuning did not raise the validation {score} of {percent(record['start'])}, so the start was kept."
    gain = f"from {percent(record['start'])} to {percent(record['best'])}"
    return f"Fine-tuning took the validation {score} {gain}, at step {record['step']:,}."


def headline(metrics: Metrics) -> list[str]:
    """The score that matters, what it rests on, and the verdict."""
    lines = []
    if scored_rows(metrics):
        lines.append(_on_labels(metrics))
    elif scored_rows(metrics, links=True):
        lines.append(_on_links(metrics["link_prediction"]))
    lines.append(verdict(metrics))
    check = metrics.get("check")
    if check and check["harms"] and check["score"] == "ndcg":
        lines.append("The vectors come from the links alone, without training, as is often best for users and items.")
    if metrics.get("fine_tuning"):
        lines.append(_fine_tuning(metrics["fine_tuning"]))
    return lines


def next_steps(metrics: Metrics, run: str) -> list[str]:
    """The commands that turn the vectors into answers."""
    lines = []
    if metrics["test"]:
        lines.append("Next, predict from all the labels, the table and the neighbours, which usually scores higher:")
        lines.append(f"  scalegcl predict {quote(run)} --out predictions.parquet")
    if metrics["link_prediction"] or not lines:
        lines.append(
            "Next, recommend from the edges' paths and times too, which usually scores higher than the vectors:"
        )
        lines.append(f"  scalegcl recommend {quote(run)} --all --out recommendations.parquet")
    return lines
