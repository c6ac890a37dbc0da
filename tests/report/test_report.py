import json
import statistics
from html.parser import HTMLParser

import pandas as pd
import pytest

import scalegcl
from scalegcl.evaluation.verdict import compare_with_baselines
from scalegcl.report.verdict import verdict
from tests.sources.tables.support import load
from tests.support import random_edges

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
    assert "script" not in page.tags and page.tags.count("img") == 3 and page.tags.count("circle") == 100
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
