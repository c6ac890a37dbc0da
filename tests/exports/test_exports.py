import csv
import json
import os
import shutil
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scalegcl
from scalegcl.exports import parquet
from tests.sources.tables.support import load, write
from tests.support import blocks_of_page, close, random_edges

IDS = ["007", "7", "NA", "null", str(2**53 + 1), str(2**53), "[red]<b>", *(f"n{i}" for i in range(193))]
EDGES = pd.DataFrame(np.array(IDS)[random_edges(200, 900)], columns=["source", "target"])
RNG = np.random.default_rng(0)
NODES = pd.DataFrame(
    {"id": IDS, "revenue": RNG.lognormal(18, 1, 200).round(), "flag": RNG.integers(2, size=200), "age": RNG.random(200)}
)
SETTINGS = {"encoder.width": 16, "evaluate.enabled": False}


def graph_of(edges=EDGES, nodes=NODES):
    return load(edges.to_csv(index=False), None if nodes is None else nodes.to_csv(index=False)).folder


def by_id(path):
    loaded = scalegcl.load_embeddings(path)
    return dict(zip(loaded.ids.tolist(), np.array(loaded.vectors), strict=True))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    scalegcl.run(graph_of(), out := tmp_path_factory.mktemp("run"), epochs=2, device="cpu", settings=SETTINGS)
    return out


def test_every_id_comes_back_with_a_vector_of_its_own(run):
    vectors = by_id(run)
    assert sorted(vectors) == sorted(IDS) and len({vector.tobytes() for vector in vectors.values()}) == 200


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_parquet_opens_in_pandas_duckdb_and_faiss(cli, run, tmp_path, monkeypatch, precision):
    duckdb, faiss = map(pytest.importorskip, ("duckdb", "faiss"))
    monkeypatch.setattr(parquet, "SHARD_BYTES", 4096)
    cli("embed", run, "--out", out := tmp_path / "z.parquet", "--precision", precision, "--memory", "200kB")
    frame = pd.read_parquet(out)
    expected = by_id(run)
    vectors = np.stack(frame.embedding)
    assert len(list(out.glob("*.parquet"))) > 1 and os.listdir(tmp_path) == ["z.parquet"] and vectors.dtype == precision
    close(vectors, np.stack([expected[id] for id in frame.id]), 1e-5 if precision == "float32" else 5e-3)
    assert np.array_equal(scalegcl.load_embeddings(out).vectors, vectors)

    schema = pq.read_schema(out / "part-00000.parquet")
    assert pa.types.is_fixed_size_list(schema.field("embedding").type)
    made_by = json.loads(schema.metadata[b"scalegcl"])
    assert made_by["model"] == scalegcl.load_embeddings(run).manifest["model"] and made_by["graph"]["fingerprint"]
    assert duckdb.sql(f"SELECT count(DISTINCT id), max(len(embedding)) FROM '{out}/*.parquet'").fetchall() == [
        (200, 16)
    ]

    index = faiss.IndexFlatIP(16)
    index.add(unit := vectors.astype("f4") / np.linalg.norm(vectors.astype("f4"), axis=1, keepdims=True))
    cosines, places = index.search(unit[(frame.id == "007").to_numpy()], 6)
    found = json.loads(cli("neighbors", out, "007", "-k", 5, "--memory", "20kB", "--json").out)
    assert [each["id"] for each in found] == frame.id[places[0, 1:]].tolist()
    assert [each["similarity"] for each in found] == pytest.approx(cosines[0, 1:], abs=1e-5)


def test_neighbors_prints_ids_as_text(cli, run):
    assert "[red]<b>" in cli("neighbors", run, "NA", "-k", 500).out
    assert "no node with the id 07" in cli("neighbors", run, "07", status=2).err


@pytest.mark.parametrize("listing", ["NA\n7\nn5\nNA\n", "customer\nNA\n7\nn5\n", "name,id\nx,NA\ny,7\nz,n5\n"])
@pytest.mark.parametrize("name", ["some.npy", "some.parquet"])
def test_a_list_of_nodes(cli, run, tmp_path, listing, name):
    cli("embed", run, "--ids", write(listing, "ids.csv"), "--out", tmp_path / name)
    some = by_id(tmp_path / name)
    everything = by_id(run)
    assert sorted(some) == ["7", "NA", "n5"] and all(np.array_equal(some[id], everything[id]) for id in some)
    assert (
        "lists zz" in cli("embed", run, "--ids", write("NA\nzz\n", "ids.csv"), "--out", tmp_path / name, status=2).err
    )


@pytest.mark.parametrize("name", ["z.npy", "z.parquet"])
def test_the_old_export_stays_until_the_new_one_is_whole(cli, run, tmp_path, monkeypatch, name):
    cli("embed", run, "--out", tmp_path / name, "--set", "embed.hops=0")
    old = by_id(tmp_path / name)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("scalegcl.exports.content.Content.ids", lambda *_: 1 / 0)
        cli("embed", run, "--out", tmp_path / name)
    assert np.array_equal(by_id(tmp_path / name)["7"], old["7"])
    cli("embed", run, "--out", tmp_path / name)
    assert np.array_equal(by_id(tmp_path / name)["7"], by_id(run)["7"]) and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("mine", "out"), [("z.npy", "z.npy"), ("z.parquet", "z.parquet"), ("z.parquet/a", "z.parquet")]
)
def test_a_users_files_are_never_replaced(cli, run, tmp_path, mine, out):
    (tmp_path / mine).parent.mkdir(exist_ok=True)
    (tmp_path / mine).write_text("mine")
    assert "Choose another --out" in cli("embed", run, "--out", tmp_path / out, status=2).err
    assert (tmp_path / mine).read_text() == "mine"


def test_parquet_on_s3_is_replaced_whole(cli, run, bucket, monkeypatch):
    monkeypatch.setattr("scalegcl.storage.lease.RENEW_SECONDS", 0.3)
    with monkeypatch.context() as patch:
        patch.setattr(parquet, "SHARD_BYTES", 4096)
        cli("embed", run, "--out", out := f"{bucket}/exports/z.parquet", "--memory", "200kB", "--set", "embed.hops=0")
    cli("embed", run, "--out", out)
    assert pd.read_parquet(out).id.tolist() == list(by_id(run)) and np.array_equal(by_id(out)["7"], by_id(run)["7"])


@pytest.mark.parametrize("featured", [True, False])
def test_an_unconnected_component_leaves_the_old_vectors(cli, tmp_path, featured):
    edges = pd.DataFrame({"source": ["0", "a"], "target": ["a", "zz"]})
    nodes = pd.DataFrame({"id": ["0", "a", "zz"], "revenue": 1e12, "flag": 1, "age": [5, 6, 7]})
    reordered = pd.concat([nodes, NODES])[["age", "id", "flag", "revenue"]].rename(columns=str.upper)
    scalegcl.run(
        graph_of(nodes=NODES if featured else None),
        tmp_path / "run",
        epochs=1,
        settings=SETTINGS | {"encoder.skip": True},
    )
    newer = graph_of(pd.concat([edges, EDGES]), reordered if featured else None)
    assert "need --out" in cli("embed", tmp_path / "run", "--graph", newer, status=2).err
    cli("embed", tmp_path / "run", "--graph", newer, "--out", tmp_path / "newer")
    old = by_id(tmp_path / "run")
    new = by_id(tmp_path / "newer")
    assert new.keys() - old.keys() == {"0", "a", "zz"}
    close(np.stack([new[id] for id in old]), np.stack(list(old.values())), 2e-3)


def test_other_features_are_refused(cli, run, tmp_path):
    other = graph_of(nodes=NODES.rename(columns={"age": "tenure"}))
    assert "lacks age and adds tenure" in cli("embed", run, "--graph", other, "--out", tmp_path, status=2).err
    assert "lacks age" in cli("train", other, "--out", tmp_path, "--set", f"train.init_from={run}", status=2).err


def test_training_starts_from_another_runs_weights(run, tmp_path):
    start = {"train.init_from": str(run), "evaluate.enabled": False}
    scalegcl.run(graph_of(), tmp_path / "same", epochs=0, device="cpu", settings=start)
    assert np.array_equal(by_id(tmp_path / "same")["7"], by_id(run)["7"])
    with pytest.raises(scalegcl.InputError, match="encoder.width is 16"):
        scalegcl.run(graph_of(), tmp_path / "wider", settings=start | {"encoder.width": 32})


def test_the_scale_of_a_column_does_not_matter(run, tmp_path):
    rescaled = graph_of(nodes=NODES.assign(revenue=NODES.revenue / 2**30, age=NODES.age * 2**20))
    scalegcl.run(rescaled, tmp_path, epochs=2, device="cpu", settings=SETTINGS)
    close(scalegcl.load_embeddings(tmp_path).vectors, scalegcl.load_embeddings(run).vectors, 1e-3)


def run_of(cli, folder, names):
    with (folder / "ring.csv").open("w") as file:
        csv.writer(file).writerows([("source", "target"), *pairwise(names)])
    cli("prepare", "--edges", folder / "ring.csv", "--out", folder / "graph")
    cli("train", folder / "graph", "--out", folder / "run", "--epochs", 0, "--set=encoder.width=4")
    return folder / "run"


@pytest.mark.parametrize(
    ("listing", "expected"),
    [
        ("route 66\n", ["route 66"]),
        ("name\nroute 66\nroute 9\n", ["route 66", "route 9"]),
        ("a;b\nroute\n", ["a;b", "route"]),
        ("route 5\na 6\n", ["a", "route"]),
        ("id,score\nroute 66,1\na,2\n", ["a", "route 66"]),
        ('"route" 9\n"a;b"\n', ['"route" 9', "a;b"]),
        ("route 66\nroute 67\n", "lists route 67"),
    ],
)
def test_a_line_that_is_an_id_is_that_id(cli, tmp_path, listing, expected):
    run = run_of(cli, tmp_path, ["route", "route 66", "route 9", '"route" 9', "a", "a;b"])
    job = "embed", run, "--ids", write(listing, "ids.txt"), "--out", tmp_path / "z.npy"
    if isinstance(expected, str):
        assert expected in cli(*job, status=2).err
    else:
        cli(*job)
        assert sorted(by_id(tmp_path / "z.npy")) == expected


def test_no_link_leads_an_export_onto_the_runs_own(cli, tmp_path):
    cli("embed", run := run_of(cli, tmp_path, "abcd"))
    (tmp_path / "folder").symlink_to(run)
    (tmp_path / "file.npy").symlink_to(run / "embeddings.npy")
    for out in ("folder", "folder/embeddings.npy", "file.npy", "run/embeddings.ids.npy"):
        error = cli("embed", run, "--ids", write("a\n", "ids.txt"), "--out", tmp_path / out, status=2).err
        assert "keeps its own embeddings" in error
    assert len(by_id(run)) == 4


@pytest.mark.parametrize("name", ["z.npy", "z.parquet"])
def test_an_export_goes_through_a_link_and_leaves_it(cli, tmp_path, name):
    run = run_of(cli, tmp_path, "abcd")
    real = tmp_path / "disk" / name
    link = tmp_path / f"latest-{name}"
    cli("embed", run, "--out", real)
    link.symlink_to(real)
    cli("embed", run, "--ids", write("a\n", "ids.txt"), "--out", link)
    assert link.is_symlink() and list(by_id(link)) == list(by_id(real)) == ["a"]


def test_a_parquet_folder_takes_no_npy_export_and_an_old_mixture_gives_the_newer(cli, tmp_path):
    run = run_of(cli, tmp_path, "abcd")
    folder = tmp_path / "z.parquet"
    cli("embed", run, "--out", folder)
    assert "is a Parquet export" in cli("embed", run, "--out", folder, "--format", "npy", status=2).err
    cli("embed", run, "--ids", write("a\n", "ids.txt"), "--out", tmp_path / "apart")
    shutil.copytree(tmp_path / "apart", folder, dirs_exist_ok=True)
    assert list(by_id(folder)) == ["a"]


def test_one_long_id_among_many_gets_a_warning_in_npy_alone(cli, tmp_path):
    run = run_of(cli, tmp_path, ["x" * 1000, *(f"n{number}" for number in range(2500))])
    assert "the ids take 10.0 MB" in cli("embed", run).err
    assert "--format parquet" in cli("embed", run, "--out", tmp_path / "z.npy").err
    assert "Warning" not in cli("embed", run, "--format", "parquet").err


def test_the_manuals_snippets_read_an_export(cli, tmp_path, monkeypatch):
    duckdb, _ = map(pytest.importorskip, ("duckdb", "faiss"))
    blocks = blocks_of_page("python.md")
    monkeypatch.chdir(tmp_path)
    cli("train", "demo@0.02", "--epochs", 1, "--out", "run")
    cli("embed", "run", "--out", "mine.parquet")
    names = {"embeddings": scalegcl.load_embeddings("mine.parquet")}
    exec(next(text for _, text in blocks if "import faiss" in text), names)
    by_sql = duckdb.sql(dict(blocks)["sql"]).fetchall()[:2]
    assert [row[0] for row in by_sql] == names["embeddings"].ids[names["rows"][0]].tolist()
