"""Several methods over several seeds on one graph. Each is an ordinary run, so a comparison resumes."""

import statistics
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from scalegcl import config
from scalegcl.base.errors import InputError
from scalegcl.base.progress import say
from scalegcl.methods.registry import METHODS
from scalegcl.report.page import write_comparison
from scalegcl.report.summary import TITLES, deciding
from scalegcl.runs.job import Job, RunJob
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import COMPARISON, Comparison

MANIFEST = "comparison.json"
SCORES = {
    "valid": ("valid", "accuracy"),
    "test": ("test", "accuracy"),
    "recall_valid": ("link_prediction", "valid", "recall"),
    "recall_test": ("link_prediction", "test", "recall"),
    "macro_f1": ("test", "macro_f1"),
    "link_valid": ("link_prediction", "valid", "auc"),
    "link_test": ("link_prediction", "test", "auc"),
    **{name: ("fairness", name) for name in ("tail_accuracy", "head_accuracy", "group_mean", "bias", "slope")},
    "train_seconds": ("seconds", "train"),
    "ram_bytes": ("training_memory", "ram_bytes"),
    "gpu_bytes": ("training_memory", "gpu_bytes"),
}


def _spread(results: list[dict[str, Any]], path: tuple[str, ...]) -> dict[str, Any] | None:
    values: list[Any] = results
    for key in path:
        values = [value.get(key) for value in values if value]
    if not values or None in values:
        return None
    return {
        "mean": statistics.fmean(values),
        "deviation": statistics.stdev(values) if values[1:] else None,
        "values": values,
    }


def _row(name: str, method: str, control: str | None, results: list[dict[str, Any]], score: str) -> dict[str, Any]:
    paths = SCORES | {f"{part}_score": (part, score) for part in ("valid", "test")}
    spreads = {key: _spread(results, path) for key, path in paths.items()}
    return {"name": name, "method": method, "control": control} | spreads


def _control(run: dict[str, Any], name: str) -> dict[str, Any]:
    links = (run["link_prediction"] or {}).get("controls", {}).get(name)
    return (run["controls"].get(name) or {}) | ({"link_prediction": links} if links else {})


def summarise(results: dict[str, list[dict[str, Any]]]) -> Comparison:
    """Controls follow a method's scaling, depth and hops, so each method brings its own. Equal ones show once."""
    score = deciding(next(iter(results.values()))[0])
    rows, seen = [_row(method, method, None, runs, score) for method, runs in results.items()], []
    for control, title in TITLES.items():
        for method, runs in results.items():
            scores = [_control(run, control) for run in runs]
            if all(scores) and scores not in seen:
                seen.append(scores)
                rows.append(_row(f"{title} ({method})", method, control, scores, score))
    key = next((key for key in ("valid_score", "recall_valid") if rows[0][key]), "link_valid")
    scored = [row for row in rows if row[key]]
    winner = max(scored, key=lambda row: row[key]["mean"])["name"] if scored else None
    return {"graph": next(iter(results.values()))[0]["graph"], "score": score, "winner": winner, "rows": rows}


def overrides_for(method: str, overrides: config.Tree) -> config.Tree:
    """The shared settings and the method's own, without the other methods'."""
    own = {key: value for key, value in overrides.items() if key == method or key not in METHODS}
    return config.gather(None, own, method=method)


def compare(template: RunJob, methods: list[str], seeds: int, perform: Callable[[Job], dict[str, Any]]) -> Comparison:
    """`template.folder` is the folder for all the runs."""
    folder, settings = (
        Location(template.folder),
        {method: overrides_for(method, template.overrides) for method in methods},
    )
    if not methods or seeds < 1:
        raise InputError("A comparison needs at least one method and one seed, as in --methods ggd,grade --seeds 3.")
    if COMPARISON.claim(folder / MANIFEST) is None:
        COMPARISON.write(folder / MANIFEST, {"rows": []})

    results: dict[str, list[dict[str, Any]]] = {method: [] for method in methods}
    first = settings[methods[0]].get("seed", 0)
    for method, seed in ((method, seed) for method in settings for seed in range(first, first + seeds)):
        say(f"{method}, seed {seed}")
        out, overrides = folder / f"{method}-{seed}", settings[method] | {"seed": seed}
        results[method].append(perform(replace(template, folder=str(out), overrides=overrides)))
    summary = summarise(results)
    summary["seeds"] = seeds
    COMPARISON.write(folder / MANIFEST, summary)
    write_comparison(summary, folder / "report.html")
    return summary
