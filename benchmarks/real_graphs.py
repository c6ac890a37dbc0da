"""Public graphs of several kinds, as the tables and the options that `scalegcl prepare` takes.

`python benchmarks/real_graphs.py DATA graphs NAME...` prepares them. docs/results.md credits each one's authors.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
import tomli_w

from scalegcl import api
from scalegcl.pipeline.job import PrepareJob

Toml = dict[str, object]


def _table(path: Path, columns: object) -> str:
    pd.DataFrame(columns).to_csv(path, index=False)
    return str(path)


def _split(count: int, parts: list[np.ndarray]) -> np.ndarray:
    split = np.full(count, "", object)
    for name, nodes in zip(("train", "valid", "test"), parts, strict=True):
        split[nodes] = name
    return split


def _facebook(data: Path, work: Path, features: bool) -> Toml:
    folder = data / "musae_facebook"
    labels = _table(work / "nodes.csv", pd.read_csv(folder / "facebook_target.csv")[["id", "page_type"]])
    tables = {"edges": folder / "facebook_edges.csv", "nodes": labels, "label_column": "page_type"}
    return tables | ({"features": folder / "facebook.json"} if features else {})


def _arxiv_edges(data: Path, work: Path) -> Toml:
    folder = data / "ogbn_arxiv_partial/raw"
    labels = np.loadtxt(folder / "node-label.csv.gz", int)
    nodes = _table(work / "nodes.csv", {"id": range(len(labels)), "label": labels})
    return {"edges": folder / "edge.csv.gz", "nodes": nodes, "directed": False}


def _unlike(name: str, data: Path, work: Path) -> Toml:
    arrays = np.load(min((data / name).glob("*.npz"), key=lambda path: len(path.name)))
    np.save(work / "x.npy", arrays["node_features"])
    labels = arrays["node_labels"]
    masks = [arrays[f"{part}_masks"][0] for part in ("train", "val", "test")]
    nodes = _table(work / "nodes.csv", {"id": range(len(labels)), "label": labels, "split": _split(len(labels), masks)})
    edges = _table(work / "edges.csv", dict(zip(("source", "target"), arrays["edges"].T, strict=True)))
    return {"edges": edges, "nodes": nodes, "features": work / "x.npy", "directed": False}


def _heco_labels(folder: Path, work: Path) -> str:
    labels = np.load(folder / "labels.npy")
    parts = [np.load(folder / f"{p}_20.npy") for p in ("train", "val", "test")]
    return _table(
        work / "labelled.csv", {"id": range(len(labels)), "label": labels, "split": _split(len(labels), parts)}
    )


def _from_papers(folder: Path, others: dict[str, str]) -> list[Toml]:
    return [{"file": str(folder / file), "source_type": "paper", "target_type": kind} for file, kind in others.items()]


def _heco(name: str, others: dict[str, str], data: Path, work: Path) -> Toml:
    folder = data / name
    papers = {"file": _heco_labels(folder, work), "type": "paper"}
    features = folder / "p_feat.npz"
    if features.exists():
        papers["features"] = str(features)
    return {"nodes": [papers], "edges": _from_papers(folder, others)}


def _twitch(data: Path, work: Path) -> Toml:
    files = {"edges": data / "twitch/musae_DE_edges.csv", "nodes": data / "twitch/musae_DE_target.csv"}
    return files | {"id_column": "new_id", "label_column": "mature"}


def _imdb(data: Path, work: Path) -> Toml:
    """One table is the films, and four tables of edges. A film's genres are its labels."""
    films = str(data / "imdb/movie_metadata.csv")
    people = ["director_name", *(f"actor_{i}_name" for i in "123")]
    nodes = {"file": films, "type": "film", "id_column": "movie_imdb_link", "label_column": "genres"}
    nodes |= {"ignore_columns": people, "repeated_ids": "first", "fill_missing": "median"}
    edge = {"file": films, "source_type": "film", "source_column": "movie_imdb_link", "edge_columns": "none"}
    edges = [
        edge | {"target_column": each, "target_type": each.split("_")[0], "unknown_ids": "drop"} for each in people
    ]
    return {"nodes": [nodes], "edges": edges}


def _cora_text(data: Path, work: Path) -> Toml:
    folder = data / "cora_text"
    texts, labels = ((folder / name).read_text().splitlines() for name in ("data.txt", "group.txt"))
    nodes = _table(work / "nodes.csv", {"id": range(len(texts)), "abstract": texts, "label": labels})
    return {"edges": folder / "graph.txt", "nodes": nodes}


def _dblp(data: Path, work: Path) -> Toml:
    """Only the authors have a table."""
    folder = data / "heco_dblp"
    authors = {"file": _heco_labels(folder, work), "type": "author", "features": str(folder / "a_feat.npz")}
    others = {"pa.txt": "author", "pc.txt": "venue", "pt.txt": "term"}
    return {"nodes": [authors], "edges": _from_papers(folder, others)}


def _coauthors(data: Path, work: Path) -> Toml:
    lines = (data / "dblp_prone/dblp.cmty").read_text().splitlines()
    classes = {node: label for label, line in enumerate(lines) for node in line.split()}
    nodes = _table(work / "nodes.csv", {"id": list(classes), "label": list(classes.values())})
    return {"edges": data / "dblp_prone/dblp.ungraph", "nodes": nodes, "directed": False}


def _arxiv_year(data: Path, work: Path) -> Toml:
    table = pd.read_parquet(data / "arxiv_year/nodes.parquet")
    nodes = _table(work / "nodes.csv", {"id": table["id"], "label": table["label"], "split": table["split0"]})
    return {"edges": data / "ogbn_arxiv_partial/raw/edge.csv.gz", "nodes": nodes, "directed": True}


def _wordnet(data: Path, work: Path) -> Toml:
    files = {"edges": data / "wordnet/edges.parquet", "nodes": data / "wordnet/nodes.parquet"}
    return files | {"label_column": "lexfile", "directed": True}


def _cora_ml(data: Path, work: Path, directed: bool) -> Toml:
    folder = data / "cora_ml_directed"
    files = {"edges": folder / "edges.csv.gz", "nodes": folder / "nodes.csv.gz", "features": folder / "features.npz"}
    return files | {"directed": directed}


def _facebook100(data: Path, work: Path) -> Toml:
    """The label is the gender, where it is known, and five other columns are categories."""
    arrays = scipy.io.loadmat(data / "facebook100/JohnsHopkins55.mat")
    names = ["status", "label", "major", "minor", "house", "year"]
    table = pd.DataFrame(arrays["local_info"][:, :6], columns=names).map("c{}".format).replace({"label": {"c0": ""}})
    edges = _table(work / "edges.csv", dict(zip(("source", "target"), arrays["A"].nonzero(), strict=True)))
    return {"edges": edges, "nodes": _table(work / "nodes.csv", table.reset_index(names="id")), "directed": False}


def _county(label: str, data: Path, work: Path) -> Toml:
    files = {"edges": data / "county/edges.csv.gz", "nodes": data / "county/nodes_2012.csv.gz"}
    return files | {"label_column": label, "directed": False}


def _traffic(data: Path, work: Path) -> Toml:
    """The label is the logarithm of a page's traffic, and there is no table."""
    pages = pd.read_csv(data / "wiki_traffic/squirrel_nodes.csv.gz")
    nodes = _table(work / "nodes.csv", {"id": pages["id"], "label": np.log(pages["traffic"])})
    return {"edges": data / "wiki_traffic/squirrel_edges.csv.gz", "nodes": nodes, "directed": True}


def _with_noise(name: str, columns: int, data: Path, work: Path) -> Toml:
    """A graph without features, whose labelled nodes get columns of Gaussian noise."""
    tables = GRAPHS[name](data, work)
    if isinstance(tables["nodes"], list):
        entry = tables["nodes"][0]
        key = "file"
    else:
        entry = tables
        key = "nodes"
    table = pd.read_csv(entry[key])
    noise = pd.DataFrame(np.random.default_rng(0).standard_normal((len(table), columns))).add_prefix("noise ")
    entry[key] = _table(work / "noisy.csv", table.join(noise.round(4)))
    return tables


def _with_random_edges(name: str, data: Path, work: Path) -> Toml:
    tables = GRAPHS[name](data, work)
    size = len(pd.read_csv(tables["edges"])), 2
    ends = np.random.default_rng(0).choice(pd.read_csv(tables["nodes"])["id"], size)
    return tables | {"edges": _table(work / "random.csv", {"source": ends[:, 0], "target": ends[:, 1]})}


GRAPHS: dict[str, Callable[[Path, Path], Toml]] = {
    "blogcatalog": lambda data, _: {"edges": data / "blogcatalog/blogcatalog.mat"},
    "ppi": lambda data, _: {"edges": next((data / "ppi").glob("*.mat"))},
    "lastfm": lambda data, _: {"edges": data / "lastfm_asia/edges.csv", "nodes": data / "lastfm_asia/target.csv"},
    "airports": lambda data, _: {
        "edges": data / "usa_airports/usa-airports.edgelist",
        "nodes": data / "usa_airports/labels-usa-airports.txt",
    },
    "facebook": partial(_facebook, features=True),
    "facebook-edges": partial(_facebook, features=False),
    "arxiv-edges": _arxiv_edges,
    **{name: partial(_unlike, name) for name in ("minesweeper", "squirrel", "actor")},
    "gowalla": lambda data, _: {
        "edges": data / "gowalla/gowalla_train.npz",
        "source_type": "user",
        "target_type": "item",
    },
    "acm": partial(_heco, "heco_acm", {"pa.txt": "author", "ps.txt": "subject"}),
    "aminer": partial(_heco, "heco_aminer", {"pa.txt": "author", "pr.txt": "reference"}),
    "twitch": _twitch,
    "imdb": _imdb,
    "cora-text": _cora_text,
    "bitcoin": lambda data, _: {"edges": data / "bitcoin_otc/soc-sign-bitcoinotc.csv.gz"},
    "dblp": _dblp,
    "coauthors": _coauthors,
    "arxiv-year": _arxiv_year,
    "wordnet": _wordnet,
    "cora-ml": partial(_cora_ml, directed=True),
    "cora-ml-undirected": partial(_cora_ml, directed=False),
    "facebook100": _facebook100,
    "unemployment": partial(_county, "unemployment"),
    "income": partial(_county, "income"),
    "traffic": _traffic,
    "fraud": lambda data, _: {"edges": data / "amazon_fraud/edges.csv.gz", "nodes": data / "amazon_fraud/nodes.csv.gz"},
}
GRAPHS |= {
    f"{name}-noise-{columns}": partial(_with_noise, name, columns)
    for name in ("lastfm", "facebook-edges", "aminer")
    for columns in (40, 200)
}
GRAPHS |= {f"{name}-random-edges": partial(_with_random_edges, name) for name in ("actor", "fraud")}
# The default recipe is never tuned on these.
SET_ASIDE = "citeseer", "computers", "cora-text", "twitch", "imdb", "ppi", "coauthors", "squirrel", "acm"


def prepared(name: str, data: Path, folder: Path) -> Path:
    graph = folder.absolute() / name
    work = folder.absolute() / "tables" / name
    if not (graph / "graph.json").exists():
        work.mkdir(parents=True, exist_ok=True)
        tables = GRAPHS[name](data.absolute(), work)
        options = {key: str(value) if isinstance(value, Path) else value for key, value in tables.items()}
        (file := work / f"{name}.toml").write_text(tomli_w.dumps(options))
        api.perform(PrepareJob(str(graph), str(file)))
    return graph


if __name__ == "__main__":
    for each in sys.argv[3:] or GRAPHS:
        print(prepared(each, Path(sys.argv[1]), Path(sys.argv[2])))
