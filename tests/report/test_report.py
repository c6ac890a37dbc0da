import json
import statistics
from collections import Counter
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import scalegcl
from scalegcl.base import progress
from scalegcl.evaluation.verdict import compare_with_baselines
from scalegcl.report.figures import loss_curve
from scalegcl.report.verdict import verdict
from tests.sources.tables.support import load
from tests.support import random_edges, write_shop

MARKUP = "</title><script>x</script>", '<img src="x">', "{{ 7 * 7 }} $a$"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.links = []
        self.text = ""
        self.CDATA_CONTENT_ELEMENTS = ()
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_users_text_stays_text(tmp_path):
    ids = pd.Series([*MARKUP, *map(str, range(97))])
    edges = random_edges(100, 400)
    graph = load(
        {"from": ids[edges[:, 0]].tolist(), "to": ids[edges[:, 1]].tolist()},
        {"id": ids.tolist(), "label": [*MARKUP, "x"] * 25},
    )
    metrics = scalegcl.run(graph.folder, tmp_path, epochs=2, settings={"encoder.width": 8})
    page = Page(tmp_path / "report.html")
    assert "script" not in page.tags and page.tags.count("img") == 1 and page.tags.count("circle") == 100
    assert all(link.startswith("data:") for link in page.links)
    assert all(text in page.text for text in (*MARKUP, verdict(metrics), "encoder.width", "95% interval", "evaluate"))


@pytest.mark.parametrize(("ours", "outcome"), [(0.9, "beat"), (0.801, "is level with"), (0.7, "did not beat")])
def test_the_verdict_picks_its_rival_on_validation_nodes(ours, outcome):
    def scores(valid, test):
        return {"valid": {"accuracy": valid}, "test": {"accuracy": test}, "replicates": [test] * 20}

    baselines = {"features": scores(0.5, 0.99), "propagated": scores(0.6, 0.8), "untrained": None}
    found = compare_with_baselines("accuracy", scores(0.5, ours), baselines, enough=True)
    text = verdict({"method": "ggd", **scores(0.5, ours), "controls": baselines, "verdict": found})
    assert text.startswith(f"Training {outcome} the best baseline, propagated features")


def test_a_comparison_resumes_and_its_runs_go_side_by_side(cli, tmp_path):
    command = "compare", "demo@0.1", "--methods=ggd,grace", "--seeds=2", "--epochs=1", "--set=encoder.width=8"
    command += "--set=grace.temperature=0.3", "--out", (out := tmp_path / "both")
    assert "Best on validation data" in cli(*command).out
    again = cli(*command, "--json")
    summary = json.loads(again.out)
    tests = [json.loads((out / f"grace-{seed}/metrics.json").read_text())["test"]["accuracy"] for seed in (0, 1)]
    assert "Training" not in again.err
    assert summary["rows"][1]["test"] == {
        "mean": statistics.fmean(tests),
        "deviation": statistics.stdev(tests),
        "values": tests,
    }
    assert summary["winner"] == max(summary["rows"], key=lambda row: row["valid"]["mean"])["name"]
    assert summary["winner"] in Page(out / "report.html").text

    cli("report", out / "ggd-0", out / "grace-1", "--out", tmp_path / "both.html")
    page = Page(tmp_path / "both.html")
    assert page.tags.count("section") == 2 and "Settings that differ" in page.text
    (tmp_path / "mine.html").write_text("mine")
    assert "not a scalegcl report" in cli("report", out / "ggd-0", "--out", tmp_path / "mine.html", status=2).err


def test_the_summary_leads_with_the_score_and_ends_in_the_next_command(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "_is_detailed", False)
    printed = cli("run", "demo@0.3", "--epochs", 1, "--no-controls", "--out", tmp_path / "ggd")
    lines = printed.out.splitlines()
    assert (
        lines[1].startswith("Test accuracy") and "290 of the 1,500 labels" in lines[1] and "G.Mean" not in printed.out
    )
    assert lines[-1].split()[:2] == ["scalegcl", "predict"] and len(printed.err.splitlines()) <= 6
    options = "--method", "grade", "--epochs", 1, "--no-controls", "--verbose"
    printed = cli("run", "demo@0.1", *options, "--out", tmp_path / "grade")
    assert "G.Mean" in printed.out and "Exporting" in printed.err
    assert Page(tmp_path / "grade/report.html").tags.count("img") == 3


def test_two_types_are_coloured_apart_and_an_untrained_run_is_no_failure(cli, tmp_path):
    write_shop(tmp_path)
    types = "--source-type", "user", "--target-type", "item"
    said = cli("run", tmp_path / "orders.csv", *types, "--out", tmp_path / "run").out
    assert (
        "these vectors" in said and "Warning" not in said and "untrained" not in said and "scalegcl recommend" in said
    )
    points = json.loads((tmp_path / "run/figures.json").read_text())["map"]
    assert Counter(point["label"] for point in points) == {"user": 90, "item": 60}


def test_the_loss_curve_leaves_out_each_epochs_short_batch():
    assert loss_curve(np.array([5.0, 5, 1, 4, 4, 1]), 3) == [[1, 5], [2, 5], [4, 4], [5, 4]]
