import functools
import os
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, repeat

import numpy as np
import pytest

from scalegcl import InputError
from scalegcl.graph.store import Graph
from scalegcl.sources import download, ogb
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
        if failure == "refused":
            url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        point_ogb_at(monkeypatch, f"{url}/{failure}.zip")
        error = cli("run", "ogbn-arxiv", "--data-root", tmp_path / "data", "--out", tmp_path / "run", status=2).err
    assert f"Unpack {url}/{failure}.zip, and move its folder arxiv to {tmp_path}/data/ogbn_arxiv" in error
    assert not list(tmp_path.glob("data/*"))


class Breaking(BaseHTTPRequestHandler):
    """Honours ranges, and breaks off after the server's `allowance` of bytes."""

    def do_GET(self):
        data = self.server.data
        asked = self.headers["Range"]
        tag = f'"{hash(data)}"'
        start = 0
        if asked and self.headers["If-Range"] == tag:
            start = int(asked[6:-1])
        self.send_response_only(206 if start else 200)
        self.send_header("ETag", tag)
        self.send_header("Content-Length", len(data) - start)
        self.end_headers()
        self.server.sent += self.wfile.write(data[start:][: next(self.server.allowance)])


@pytest.mark.parametrize("changed", [False, True])
def test_a_broken_download_goes_on_now_or_later_unless_the_file_has_changed(tmp_path, monkeypatch, changed):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "PAUSE_SECONDS", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Breaking) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        http.data = os.urandom(1000)
        http.sent = 0
        http.allowance = chain([300, 300], repeat(0))

        def fetch(work):
            download.download(f"http://127.0.0.1:{http.server_port}/file", work / "raw/file")
            return work

        with pytest.raises(InputError, match="the connection broke"):
            download.find_or_fetch("set", tmp_path, fetch, str)
        if changed:
            http.data = os.urandom(1000)
        http.allowance = repeat(1000)
        folder = download.find_or_fetch("set", tmp_path, fetch, str)
        http.shutdown()
    assert (folder / "raw/file").read_bytes() == http.data and http.sent == (1600 if changed else 1000)
    assert [path.name for path in tmp_path.rglob("*")] == ["set", "raw", "file"]


def test_hosts_with_their_own_caches_share_one_download(tmp_path, monkeypatch):
    fetches = []
    other = ThreadPoolExecutor(1)

    def fetch(work):
        fetches.append(work)
        (work / "raw").mkdir(parents=True)
        (work / "raw/file").write_text("data")
        if len(fetches) == 1:
            monkeypatch.setenv("SCALEGCL_CACHE", str(tmp_path / "another host"))
            other.second = other.submit(download.find_or_fetch, "set", tmp_path / "root", fetch, str)
            assert not wait([other.second], 0.5).done
        return work

    folder = download.find_or_fetch("set", tmp_path / "root", fetch, str)
    assert other.second.result() == folder and len(fetches) == 1 and (folder / "raw/file").read_text() == "data"


@pytest.mark.parametrize("command", ["prepare", "run"])
def test_the_disk_check_counts_the_archive_before_it_is_fetched(cli, tmp_path, monkeypatch, command):
    monkeypatch.setattr("scalegcl.planning.disk.free_bytes", lambda _: 100 * 10**9)
    monkeypatch.setattr("scalegcl.machine.host.host_memory", lambda: 256 * 10**9)
    monkeypatch.setattr(ogb, "download", lambda *_: pytest.fail("it began to download"))
    error = cli(command, "ogbn-papers100M", "--data-root", tmp_path, "--out", tmp_path / "out", status=2).err
    assert "The download stage needs" in error and "--data-root" in error
