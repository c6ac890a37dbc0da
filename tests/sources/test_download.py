import functools
import shutil
import socket
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from scalegcl.graph.store import Graph
from scalegcl.sources import ogb
from tests.sources.test_ogb import EDGES, X
from tests.support import write_ogb


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (served := tmp_path / "served").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=served)) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield served, f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


def point_ogb_at(monkeypatch, url):
    catalogue = ogb.catalogue
    monkeypatch.setattr(ogb, "catalogue", lambda name: catalogue(name) | {"url": url})


def test_a_missing_ogb_graph_is_downloaded_once(cli, tmp_path, monkeypatch, server):
    served, url = server
    write_ogb(tmp_path / "archive", EDGES, X, "arxiv")
    shutil.make_archive(served / "arxiv", "zip", tmp_path / "archive")
    point_ogb_at(monkeypatch, f"{url}/arxiv.zip")
    arguments = "prepare", "ogbn-arxiv", "--data-root", tmp_path / "data", "--out", tmp_path / "graph"
    assert "Downloading arxiv.zip" in cli(*arguments).err
    assert np.array_equal(Graph(tmp_path / "graph").features, X)
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["ogbn_arxiv"]
    assert "Downloading" not in cli(*arguments).err


def test_a_missing_pyg_graph_is_downloaded(cli, tmp_path, monkeypatch, server, datasets):
    served, url = server
    shutil.copytree(datasets("Cora") / "raw", served, dirs_exist_ok=True)
    monkeypatch.setattr("torch_geometric.datasets.Planetoid.url", url)
    cli("prepare", "cora", "--data-root", tmp_path / "data", "--out", tmp_path / "graph")
    assert Graph(tmp_path / "graph").num_nodes == 2708 and (tmp_path / "data/Cora/raw/ind.cora.graph").exists()


@pytest.mark.parametrize("failure", ["refused", "missing", "damaged"])
def test_a_failed_download_says_what_to_put_where(cli, tmp_path, monkeypatch, server, failure):
    served, url = server
    (served / "damaged.zip").write_bytes(b"PK")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}" if failure == "refused" else url
        point_ogb_at(monkeypatch, f"{url}/{failure}.zip")
        error = cli("run", "ogbn-arxiv", "--data-root", tmp_path / "data", "--out", tmp_path / "run", status=2).err
    assert f"Unpack {url}/{failure}.zip, and move its folder arxiv to {tmp_path}/data/ogbn_arxiv" in error
    assert not list(tmp_path.glob("data/*"))
