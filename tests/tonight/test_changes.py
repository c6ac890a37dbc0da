"""--changed-since, against a simulated index."""

import csv
import shutil

import numpy as np
import pandas as pd
import pytest

import scalegcl
from scalegcl.storage.exports import gone_files
from scalegcl.storage.location import Location
from scalegcl.storage.manifests import EXPORT
from tests.tonight.support import command, prepared

IDS = np.array(["=1+1", "+cmd", "-2", "@home", "007", *(f"n{number}" for number in range(5, 90))])
X = np.random.default_rng(0).normal(size=(len(IDS), 4))
MIN_COSINE = 0.99


def night(folder, present=slice(None), x=X):
    ids = IDS[present]
    edges = pd.DataFrame({"source": IDS[:-1], "target": IDS[1:]})
    edges = edges[edges["source"].isin(ids) & edges["target"].isin(ids)]
    return prepared(folder, edges, pd.DataFrame(x[present], columns=list("abcd")).assign(id=ids), "--undirected")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monday")
    settings = "--set=encoder.width=16", "--set=output.spectral=0", "--set=evaluate.enabled=false"
    command("run", night(folder), "--out", folder / "run", "--epochs", 1, *settings)
    return folder / "run"


def vectors_of(path):
    loaded = scalegcl.load_embeddings(path)
    return dict(zip(loaded.ids.tolist(), np.array(loaded.vectors), strict=True))


def gone_from(path):
    return gone_files(Location(path), path.suffix == ".parquet")


def since(*exports):
    return [f"--changed-since={export}" for export in exports]


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 12))])
def test_any_nights_leave_an_index_within_the_least_cosine_of_the_truth(run, tmp_path, seed):
    rng = np.random.default_rng(seed)
    taken = [tmp_path / f"whole.{['npy', 'parquet'][seed % 2]}"]
    command("embed", run, "--graph", night(tmp_path / "first", slice(80)), "--out", taken[0])
    index = vectors_of(taken[0])
    creep = np.zeros_like(X)
    written = 0
    for number in range(6):
        creep[:20] += 0.04  # too little for any one night
        jumps = rng.normal(size=X.shape) * (rng.random((len(X), 1)) < 0.05)  # undone the next night
        graph = night(tmp_path / str(number), rng.random(len(IDS)) < 0.95, X + creep + jumps)
        out = tmp_path / f"changes-{number}.{rng.choice(['npy', 'parquet'])}"
        tonight = "embed", run, "--graph", graph, "--min-cosine", MIN_COSINE, "--strict", "--out"
        command(*tonight, out, *since(*rng.permutation(taken)))
        command(*tonight, tmp_path / "truth.npy")
        taken.append(out)
        for gone in pd.read_parquet(gone_from(out)["gone table"])["id"]:
            del index[gone]
        changes = vectors_of(out)
        assert all(index[id] @ vector < MIN_COSINE + 1e-5 for id, vector in changes.items() if id in index)
        index |= changes
        written += len(changes)
        truth = vectors_of(tmp_path / "truth.npy")
        assert index.keys() == truth.keys()
        assert min(index[id] @ truth[id] for id in truth) >= MIN_COSINE - 1e-5
    assert 0 < written < 6 * len(IDS)


@pytest.fixture
def tuesday(run, tmp_path, request):
    """Monday's whole export, and Tuesday's changes, in which the first five ids have gone."""
    monday, changes = (tmp_path / f"{name}.{getattr(request, 'param', 'npy')}" for name in ("monday", "tuesday"))
    command("embed", run, "--out", monday)
    command("embed", run, "--graph", night(tmp_path / "tue", slice(5, None)), "--out", changes, *since(monday))
    return monday, changes


@pytest.mark.parametrize("tuesday", ["npy", "parquet"], indirect=True)
def test_changes_that_are_not_named_stop_the_job(cli, run, tmp_path, tuesday):
    monday, changes = tuesday
    cli("embed", run, "--graph", tmp_path / "tue/graph", "--out", changes, *since(monday))  # A retry is no new night.
    for out in (tmp_path / "wednesday.npy", changes):
        said = cli("embed", run, "--out", out, *since(monday), status=2).err
        assert f"Add --changed-since {changes}," in said
    cli("embed", run, "--out", tmp_path / "wednesday.npy", *since(monday, changes))
    assert set(IDS[:5]) <= vectors_of(tmp_path / "wednesday.npy").keys()
    Location(said.rstrip().rpartition("remove ")[2].removesuffix(".")).remove()
    skipping = "embed", run, "--out", tmp_path / "thursday.npy", *since(monday)
    assert "is not named" in cli(*skipping, *since(tmp_path / "wednesday.npy"), status=2).err
    cli(*skipping)
    assert not vectors_of(tmp_path / "thursday.npy")


@pytest.mark.parametrize("tuesday", ["npy", "parquet"], indirect=True)
def test_no_gone_id_runs_as_a_formula_and_programs_get_them_exact(cli, tuesday):
    changes = tuesday[1]
    files = gone_from(changes)
    cells = [row[0] for row in csv.reader(files["gone"].read_bytes().decode().splitlines())]
    assert sorted(cells[1:]) == ["'+cmd", "'-2", "'=1+1", "'@home", "007"]
    assert sorted(pd.read_parquet(files["gone table"])["id"]) == sorted(IDS[:5])
    cli("verify", changes)
    if changes.suffix == ".parquet":
        assert list(pd.read_parquet(changes)) == ["id", "embedding"] and len(list(changes.glob("*.parquet"))) == 1


def test_an_earlier_releases_changes_can_be_named(cli, run, tmp_path, tuesday):
    monday, changes = tuesday
    files = gone_from(changes)
    pd.read_parquet(files["gone table"]).to_csv(files["gone"], index=False)
    files["gone table"].remove()
    manifest = EXPORT.read(Location(tmp_path / "tuesday.manifest.json"))
    del manifest["gone_table_bytes"], manifest["checksums"]["gone table"], manifest["changes"]["after"]
    manifest["checksums"]["gone"] = scalegcl.storage.checksums.checksum(files["gone"])
    EXPORT.write(Location(tmp_path / "tuesday.manifest.json"), manifest | {"gone_bytes": files["gone"].size()})
    cli("embed", run, "--out", tmp_path / "wednesday.npy", *since(monday, changes))
    assert set(IDS[:5]) <= vectors_of(tmp_path / "wednesday.npy").keys()


@pytest.mark.parametrize("name", ["w.gone.csv", "w.gone.parquet"])
def test_a_users_file_of_that_name_is_left_alone(cli, run, tmp_path, name):
    (tmp_path / name).write_text("mine")
    cli("embed", run, "--out", tmp_path / "monday.npy")
    job = "embed", run, "--out", tmp_path / "w.npy"
    for _ in range(2):
        assert name in cli(*job, *since(tmp_path / "monday.npy"), status=2).err
        cli(*job)
    assert (tmp_path / name).read_text() == "mine"


def test_no_export_replaces_another_runs_vectors(cli, run, tmp_path):
    shutil.copytree(run, tmp_path / "other")
    (tmp_path / "link.npy").symlink_to(tmp_path / "other/embeddings.npy")
    for out in ("other", "other/embeddings.npy", "other/embeddings.ids.npy", "other/embeddings.parquet", "link.npy"):
        assert "keeps its own embeddings" in cli("embed", run, "--out", tmp_path / out, status=2).err
    cli("embed", run, "--out", tmp_path / "other/copy.npy")
