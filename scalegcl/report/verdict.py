"""The verdict, in words."""

from collections.abc import Mapping
from typing import Any

from scalegcl.report.summary import SCORES, TITLES, is_trained, percent, scored_rows

OUTCOMES = {"ahead": "beat", "level": "is level with", "behind": "did not beat"}
UNTRAINED = {"ahead": "beat", "level": "are level with", "behind": "score below"}
FAILURES = {"recall": "find edges no better than chance", "r2": "predict the number no better than its mean"}
LEAST_OVERLAP = 0.9
NO_BASELINES = "The baselines were not scored, so what training bought is unknown."


def _range(interval: list[float]) -> str:
    return " to ".join(map(percent, interval))


def standing(found: dict[str, Any], scores: dict[str, Any]) -> str:
    """Where the scores stand, whatever the baselines did."""
    if found["outcome"] == "too few":
        return "The test cases are too few to tell how good the vectors are."
    score = found["score"]
    text = f"{SCORES[score]} is {percent(scores[score])}"
    if "interval" in found:
        text += f", with a 95% interval of {_range(found['interval'])}"
    if found["outcome"] == "chance":
        failure = FAILURES.get(score, "cannot tell the classes apart")
        return f"The vectors {failure}: {text}, and chance gives {percent(found['chance'])}."
    return f"The {text}."


def check_warnings(check: Mapping[str, Any] | None) -> list[str]:
    """Warn if training harmed, so that the untrained model was kept. For users and items that is a usual outcome."""
    if not check or not check["harms"] or check["score"] == "ndcg":
        return []
    scores = (
        f"{SCORES[check['score']]} on held-out edges from {percent(check['untrained'])} to {percent(check['trained'])}"
    )
    return [
        f"Training took {scores}, so the untrained vectors were kept. --set train.check=false keeps the trained ones."
    ]


def refresh_warnings(refresh: Mapping[str, Any] | None) -> list[str]:
    """Warn if a refreshed model's vectors do not fit the earlier index."""
    if not refresh or (refresh["overlap"] or 0) >= LEAST_OVERLAP:
        return []
    source = refresh["source"]
    overlap = refresh["overlap"]
    if overlap is None:
        cause = f"{source} has no embeddings of these nodes at this width, so nothing could be aligned"
    else:
        cause = f"These vectors find only {overlap:.0%} of the ten nearest that those of {source} found"
    return [f"{cause}. Rebuild the index from this run's vectors."]


def model_warnings(model: Mapping[str, Any] | None) -> list[str]:
    """All the warnings about a run's model."""
    if model:
        return check_warnings(model.get("check")) + refresh_warnings(model.get("refresh"))
    return []


def _against(subject: str, verbs: dict[str, str], outcome: str, rival: str, scores: str) -> str:
    if outcome == "too few":
        return f"The test cases are too few to tell these vectors from the best baseline, {TITLES[rival]}: {scores}."
    return f"{subject} {verbs[outcome]} the best baseline, {TITLES[rival]}: {scores}."


def left_out(names: list[str]) -> str:
    """The sentence about the baselines that a very large graph leaves out."""
    titles = " and ".join(TITLES[name] for name in names)
    return f"Left out on so large a graph, for costing more than the run's own inference: {titles}."


def verdict(metrics: dict[str, Any]) -> str:
    """A run's verdict, in a sentence or two."""
    links = not scored_rows(metrics)
    if links and not scored_rows(metrics, links=True):
        return "Nothing was scored, so there is no verdict."
    if links:
        scores = metrics["link_prediction"]
    else:
        scores = metrics
    found = scores["verdict"]
    test = scores["test"]
    score = found["score"]
    if "rival" in found and found["outcome"] != "chance":
        theirs = scores["controls"][found["rival"]]["test"][score]
        unit = SCORES[score] + (f"@{scores['k']}" if score == "recall" else "")
        both = f"{percent(test[score])} against {percent(theirs)} test {unit}"
        if is_trained(metrics):
            text = _against("Training", OUTCOMES, found["outcome"], found["rival"], both)
        else:
            text = _against("These vectors took no training, and", UNTRAINED, found["outcome"], found["rival"], both)
        if "margin_interval" in found:
            text += f" The difference has a 95% interval of {_range(found['margin_interval'])}."
    else:
        text = standing(found, test)
        if found["outcome"] == "no control" and is_trained(metrics):
            text += f" {NO_BASELINES}"
    rarest = found.get("rarest")
    precision = test.get("average_precision")
    if rarest and precision is not None and rarest["share"] < 1 / 3 and found["outcome"] != "too few":
        text += (
            f" For the class {rarest['name']}, average precision is {percent(precision)}, "
            f"and guessing gives {percent(rarest['share'])}."
        )
    if metrics.get("left_out"):
        text += f" {left_out(metrics['left_out'])}"
    return text


def shortcomings(result: Mapping[str, Any]) -> list[str]:
    """What --strict fails a finished job for: its warnings, and a loss to a baseline or to chance."""
    found = (result.get("verdict") or (result.get("link_prediction") or {}).get("verdict") or {}).get("outcome")
    return [*result.get("warnings", []), *([verdict(dict(result))] if found in ("behind", "chance") else [])]
