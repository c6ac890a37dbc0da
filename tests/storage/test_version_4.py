"""version-4.zip holds `demo@0.01` and a run of papers100M's recipe at width 16, as commit b199e17 wrote them."""

import shutil
from pathlib import Path

import scalegcl
from tests.support import close


def test_a_run_keeps_its_ten_hops(cli, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("version-4.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    assert cli("run", "graph", "--out", "run").err == ""
    cli("embed", "run", "--out", "again.npy")
    cli("embed", "run", "--out", "fewer.npy", "--set", "embed.fewer_hops=true")
    stored, again, fewer = (scalegcl.load_embeddings(each).vectors for each in ("run", "again.npy", "fewer.npy"))
    close(again, stored, 1e-3)
    assert 1e-3 < abs(fewer - stored).max() < 0.02
