"""Several methods or settings over several seeds on one graph. Each is an ordinary run, so a comparison resumes."""

import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from scalegcl import config
from scalegcl.base.errors import InputError
from scalegcl.base.progress import say
from scalegcl.config.schema import OWN, section_of
from scalegcl.methods.registry import METHODS, load
from scalegcl.pipeline.job import Job, RunJob
from scalegcl.report.page import write_comparison
from scalegcl.report.summary import TITLES, deciding
from scalegcl.storage.formats import digest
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


def _row(name: str, method: str, baseline: str | None, results: list[dict[str, Any]], score: str) -> dict[str, Any]:
    paths = SCORES | {f"{part}_score": (part, score) for part in ("valid", "test")}
    spreads = {key: _spread(results, path) for key, path in paths.items()}
    return {"name": name, "method": method, "control": baseline} | spreads


def _baseline(run: dict[str, Any], name: str) -> dict[str, Any]:
    links = (run["link_prediction"] or {}).get("controls", {}).get(name)
    return (run["controls"].get(name) or {}) | ({"link_prediction": links} if links else {})


def summarise(results: dict[str, list[dict[str, Any]]]) -> Comparison:
    """Turn each variant's runs into a row of means and deviations, with rows for the baselines.

    Baselines follow a method's scaling, depth and hops, so each method brings its own. Equal ones show once.
    """
    score = deciding(next(iter(results.values()))[0])
    rows = [_row(name, runs[0]["method"], None, runs, score) for name, runs in results.items()]
    seen = []
    for baseline, title in TITLES.items():
        for name, runs in results.items():
            scores = [_baseline(run, baseline) for run in runs]
            if all(scores) and scores not in seen:
                seen.append(scores)
                rows.append(_row(f"{title} ({name})", runs[0]["method"], baseline, scores, score))
    key = next((key for key in ("valid_score", "recall_valid") if rows[0][key]), "link_valid")
    scored = [row for row in rows if row[key]]
    winner = None
    if scored:
        winner = max(scored, key=lambda row: row[key]["mean"])["name"]
    return {"graph": next(iter(results.values()))[0]["graph"], "score": score, "winner": winner, "rows": rows}


def _tried(sweep: str) -> list[tuple[str, Any]]:
    """The keys and values that `key=a,b` lists. A list among the values has brackets."""
    key, _, listed = sweep.partition("=")
    texts = re.findall(r"(?:\[[^\]]*\]|[^,])+", listed)
    if not texts or key.strip() in ("method", "seed"):
        raise InputError(f"--sweep {sweep} must list a setting's values, as in --sweep encoder.width=128,256.")
    return [pair for text in texts for pair in config.flatten(config.gather(None, [f"{key}={text}"], checked=False))]


def _applies(key: str, method: str) -> bool:
    section = key.partition(".")[0]
    return section == section_of(method) or section not in (*METHODS, OWN)


def variants(methods: list[str], overrides: config.Tree, sweeps: Sequence[str]) -> dict[str, config.Tree]:
    """Each method with each combination of the swept values, by name, and without the other methods' settings."""
    found = {}
    grids = [_tried(sweep) for sweep in sweeps]
    methods = [load(method) for method in methods]
    idle = [grid[0][0] for grid in grids if not any(_applies(grid[0][0], method) for method in methods)]
    if idle:
        raise InputError(f"--sweep {idle[0]} is a setting of none of the methods. Add its method to --methods.")
    for method in methods:
        shared = {key: value for key, value in overrides.items() if _applies(key, method)}
        for chosen in product(*(grid for grid in grids if _applies(grid[0][0], method))):
            name = " ".join([method, *(f"{key}={value}" for key, value in chosen)])
            found[name] = config.gather(None, config.merge(shared, dict(chosen)), method=method)
    return found


def _folder_name(variant: str) -> str:
    """A variant's name as a folder's. Where characters had to go, a digest keeps two variants apart."""
    plain = re.sub(r"[^\w.=-]", "_", variant)
    if plain == variant.replace(" ", "_") and len(plain) < 200:
        return plain
    return f"{plain[:190]}-{digest(variant)[:8]}"


def compare(
    template: RunJob,
    methods: list[str],
    seeds: int,
    perform: Callable[[Job], dict[str, Any]],
    sweeps: Sequence[str] = (),
) -> Comparison:
    """Run every variant with every seed in `template.folder`, and write the comparison and its report."""
    if not methods or seeds < 1:
        raise InputError("A comparison needs at least one method and one seed, as in --methods ggd,grade --seeds 3.")
    folder = Location(template.folder)
    settings = variants(methods, template.overrides, sweeps)
    if COMPARISON.claim(folder / MANIFEST) is None:
        COMPARISON.write(folder / MANIFEST, {"rows": []})

    results: dict[str, list[dict[str, Any]]] = {name: [] for name in settings}
    first = template.overrides.get("seed", 0)
    for name, seed in product(settings, range(first, first + seeds)):
        say(f"{name}, seed {seed}")
        out = folder / f"{_folder_name(name)}-{seed}"
        overrides = settings[name] | {"seed": seed}
        results[name].append(perform(replace(template, folder=str(out), overrides=overrides)))
    summary = summarise(results)
    summary["seeds"] = seeds
    COMPARISON.write(folder / MANIFEST, summary)
    write_comparison(summary, folder / "report.html")
    return summary
