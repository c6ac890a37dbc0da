"""A new kind of part is one class, and one line that registers it."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import scalegcl
from scalegcl.base.settings import Section, Whole, setting
from scalegcl.vectors import registry
from scalegcl.vectors.part import Columns, Cost, Part
from tests.support import close, dense, normalised, small_graph


class EchoOptions(Section):
    echo_columns: Whole = setting(0, "How many features to repeat")


@dataclass(frozen=True)
class Echo(Part):
    """The neighbours' mean of the first features, each times its largest value on the training graph."""

    name = "echo"
    EmbedOptions = EchoOptions

    gains: torch.Tensor

    @classmethod
    def fit(cls, fitting):
        return cls(torch.tensor(fitting.graph.features.max(0)))

    @classmethod
    def planned(cls, settings, shape):
        return cls(torch.empty(shape.features))

    def width(self, budget, embed):
        return min(embed.echo_columns, len(self.gains), budget.most)

    def cost(self, width, settings):
        return Cost(held=len(self.gains), hops=len(self.gains))

    def compute(self, width, computing):
        means = computing.engine.hops(computing.features(), 1, "Echo")
        return Columns([means], lambda rows: (rows * self.gains)[:, :width])


@pytest.fixture
def registered():
    registry.PARTS.append(Echo)
    yield
    registry.PARTS.remove(Echo)


def test_a_registered_part_is_stored_computed_and_set_like_any_other(registered, cli, tmp_path):
    graph = small_graph(features=30)
    settings = {"encoder": {"width": 16, "scaling": "none"}, "embed.unit_rows": False, "evaluate.enabled": False}
    scalegcl.run(graph.folder, tmp_path / "run", epochs=1, settings=settings | {"embed.echo_columns": 2})
    cli("embed", tmp_path / "run", "--out", tmp_path / "more.npy", "--set", "embed.echo_columns=3")
    expected = normalised(dense(graph), "mean").numpy() @ graph.features * graph.features.max(0)
    close(scalegcl.load_embeddings(tmp_path / "run").vectors[:, -2:], np.asarray(expected[:, :2]))
    close(scalegcl.load_embeddings(tmp_path / "more.npy").vectors[:, -3:], np.asarray(expected[:, :3]))


def test_the_plan_counts_a_registered_part(registered, cli):
    def planned(columns):
        job = "plan", "synthetic:arxiv", "--device", "cpu", "--set", f"embed.echo_columns={columns}", "--json"
        job += "--set", "encoder.outputs=128", "--set", "output.spectral=0"
        return json.loads(cli(*job).out)

    without, with_echo = (planned(columns)["stages"]["embed"]["ram"] for columns in (0, 1))
    assert with_echo - without == pytest.approx(169_343 * 2 * 128, rel=0.2)


def test_settings_that_only_round_leave_an_export_in_its_space(cli, tmp_path):
    scalegcl.run(small_graph(labelled=True).folder, tmp_path / "run", epochs=1, controls=False)
    cli("predict", tmp_path / "run", "--out", tmp_path / "classes.parquet")
    for setting_given, status in ("embed.half_tiles=true", 0), ("embed.hops=3", 2):
        cli("embed", tmp_path / "run", "--out", tmp_path / "z.npy")
        cli("embed", tmp_path / "run", "--out", tmp_path / "z.npy", "--strict", "--set", setting_given, status=status)
        cli("embed", tmp_path / "run", "--out", tmp_path / "z.npy", "--set", setting_given)
        predict = "predict", tmp_path / "run", "--embeddings", tmp_path / "z.npy", "--out", tmp_path / "classes.parquet"
        cli(*predict, status=status)
