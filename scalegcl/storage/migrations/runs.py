"""A run's manifest, its scores and its job file, as earlier releases wrote them."""

from typing import Any

from scalegcl.storage.formats import digest

Tree = dict[str, Any]

# What the first release's runs took of a graph, before there were settings for it.
FIRST_INPUTS = {"columns": "numbers", "weights": False, "spectral": 0}
# Earlier releases hashed these into a key even at their defaults.
HASHED_EMBED = "hops", "own_share", "own_length", "unit_rows", "precision"
HASHED_EVALUATE = "enabled", "controls", "split", "split_seed", "tail_threshold"
LEVEL_WITHIN = 0.003


def upgrade_run(manifest: Tree) -> Tree:
    """Give a run of the first release the settings for what it did."""
    settings = {"inputs": FIRST_INPUTS} | manifest["settings"]
    return manifest | {"settings": settings}


def without_retired_settings(settings: Tree) -> Tree:
    """Settings less `ggd.contrast_width`. The encoder now has only the columns that it chose."""
    options = settings.get("ggd")
    if not isinstance(options, dict):
        return settings
    return settings | {"ggd": {key: value for key, value in options.items() if key != "contrast_width"}}


def may_be_of_first_release(settings: Tree) -> bool:
    """Whether a run may know its graph by the fingerprint that the first release gave it."""
    return settings["inputs"].items() >= FIRST_INPUTS.items()


def _hashed(section: Any, always: tuple[str, ...]) -> Tree:
    return {key: getattr(section, key) for key in always} | section.identity()


def released_embedding_key(model_id: str, fingerprint: str, settings: Any) -> str:
    """The key that either earlier release gave these embeddings."""
    embed = _hashed(settings.embed, HASHED_EMBED)
    if not embed["own_share"]:
        del embed["own_share"], embed["own_length"]
    return digest(model_id, fingerprint, embed)


def released_metrics_key(embedding_key: str, settings: Any, also: list[object]) -> str:
    """The key that either earlier release gave these scores."""
    return digest(embedding_key, _hashed(settings.evaluate, HASHED_EVALUATE), *also)


def _first_verdict(scores: Tree, score: str) -> Tree:
    """The verdict that the first release printed. It had no intervals."""
    baselines = {name: each for name, each in scores["controls"].items() if each}
    if not baselines:
        return {"score": score, "outcome": "no control"}
    rival = max(baselines, key=lambda name: baselines[name]["valid"][score])
    margin = scores["test"][score] - baselines[rival]["test"][score]
    outcome = "ahead" if margin > 0 else "behind"
    if abs(margin) < LEVEL_WITHIN:
        outcome = "level"
    return {"score": score, "outcome": outcome, "rival": rival, "margin": margin}


def upgrade_metrics(metrics: Tree) -> Tree:
    """Give the first release's scores their verdicts."""
    upgraded = metrics | {"verdict": None}
    if metrics["test"]:
        upgraded["verdict"] = _first_verdict(metrics, "accuracy")
    links = metrics["link_prediction"]
    if links:
        upgraded["link_prediction"] = links | {"verdict": _first_verdict(links, "auc")}
    return upgraded


def upgrade_job_file(job: Tree) -> Tree:
    """A job file at version 2, which only added keys."""
    if job.get("version") == 1:
        return job | {"version": 2}
    return job
