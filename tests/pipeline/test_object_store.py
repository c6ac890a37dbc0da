import json
import os
import threading
import time

import numpy as np
import pytest

import scalegcl
from scalegcl.machine.workers import WorkerGroup
from scalegcl.pipeline.locking import exclusive
from scalegcl.storage import lease, uploads
from scalegcl.storage.location import Location
from tests.faulty_proxy import faulty_proxy
from tests.processes import free_port, wait_for

SMALL = "--set", "encoder.width=16", "--device", "cpu", "--no-controls", "--json"


@pytest.fixture(autouse=True)
def quick_leases(monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.3)


def test_a_run_from_and_to_s3_equals_a_local_one(cli, tmp_path, bucket):
    cli("prepare", "demo@0.1", "--out", f"{bucket}/graph")
    job = "run", f"{bucket}/graph", *SMALL, "--set", "resources.tiles=disk", "--epochs"
    assert "Copying the graph" in cli(*job, 1, "--out", f"{bucket}/run").err
    remote = cli(*job, 2, "--out", f"{bucket}/run")
    assert "Resuming at step 2 of 4" in remote.err and "Copying the graph" not in remote.err
    local = cli(*job, 2, "--out", tmp_path)
    assert np.array_equal(scalegcl.load_embeddings(f"{bucket}/run").vectors, scalegcl.load_embeddings(tmp_path).vectors)
    assert remote.out.partition('"split"')[2] == local.out.partition('"split"')[2]
    assert set(Location(f"{bucket}/run").names()) == set(Location(tmp_path).names()) - {".lock"}

    cli("prepare", "demo@0.2", "--out", f"{bucket}/graph", "--overwrite")
    assert '"nodes": 1000' in cli(*job, 1, "--out", tmp_path / "new content").out


@pytest.mark.parametrize("size", [10, 60 * 2**20])
def test_a_failed_upload_leaves_the_old_object(bucket, size):
    file = Location(f"{bucket}/object")
    file.write_bytes(b"old")
    with pytest.raises(ZeroDivisionError), file.writing() as stream:
        stream.write(bytes(size))
        raise ZeroDivisionError
    assert file.read_bytes() == b"old"


def test_a_live_lease_bars_a_second_job_and_a_dead_one_does_not(bucket):
    folder = Location(f"{bucket}/leased")
    workers = WorkerGroup()
    (folder / ".lock").write_bytes(b"left by a killed job")
    with exclusive(folder, workers):
        with pytest.raises(scalegcl.InputError, match="Another job"), exclusive(folder, WorkerGroup()):
            pass
        wait_for(
            lambda: (folder / ".lock").write_bytes(b"a usurper") or workers.stop.wait(0.5), "the loss to be noticed"
        )
        with pytest.raises(scalegcl.InputError, match="Another job"):
            workers.on_rank_0(threading.get_ident)
    assert (folder / ".lock").read_bytes() == b"a usurper"


def test_a_missing_bucket_and_credentials_in_a_url_are_explained(cli, bucket):
    assert "no-such-bucket" in cli("run", "demo@0.1", "--out", "s3://no-such-bucket/run", status=2).err
    error = cli("run", "demo@0.1", "--out", "s3://key:hunter2@bucket/run", status=2).err
    assert "credentials" in error and "hunter2" not in error


@pytest.fixture
def endpoint(bucket, monkeypatch):
    """Sends this process's S3 requests to another port on loopback."""
    forget = type(Location(bucket).fs).clear_instance_cache

    def use(port):
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        forget()

    yield use
    forget()


@pytest.fixture
def proxy(endpoint):
    with faulty_proxy(os.environ["AWS_ENDPOINT_URL"]) as server:
        endpoint(server.server_port)
        yield server


@pytest.mark.parametrize("seconds", [2, pytest.param(30, marks=pytest.mark.long)])
def test_a_job_gives_the_same_bytes_through_a_spell_of_errors(cli, tmp_path, bucket, proxy, seconds):
    job = "run", "demo@0.1", *SMALL, "--epochs", 2, "--set=checkpoint.steps=1", "--out"
    began = []

    def from_the_first_checkpoint_on(method, path):
        if method == "PUT" and "checkpoint" in path and not began:
            began.append(time.monotonic())
        return bool(began) and time.monotonic() < began[0] + seconds

    proxy.fails = from_the_first_checkpoint_on
    cli(*job, f"{bucket}/stormy-{seconds}")
    cli(*job, tmp_path)
    assert proxy.failures > seconds // 6
    assert (
        Location(f"{bucket}/stormy-{seconds}/embeddings.npy").read_bytes() == (tmp_path / "embeddings.npy").read_bytes()
    )
    cli("verify", f"{bucket}/stormy-{seconds}")


def test_a_store_that_keeps_failing_is_not_bad_input_and_drops_no_part(cli, tmp_path, bucket, proxy, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    for number in range(2):
        Location(f"{bucket}/table/part-{number}.csv").write_bytes(b"source,target\n%d,7\n" % number)
    job = "prepare", "--edges", f"{bucket}/table", "--out", tmp_path, "--json"
    for failing in ("HEAD", "GET"):
        proxy.fails = lambda method, path, failing=failing: method == failing and "part-1" in path
        assert "keeps failing" in cli(*job, status=1).err
    proxy.fails = lambda method, path: "part-1" in path and proxy.failures % 2 == 0 and method == "HEAD"
    assert json.loads(cli(*job).out)["counts"]["edge_rows"] == 2


def test_an_address_where_nobody_listens_is_bad_input(cli, endpoint):
    endpoint(free_port())
    assert "Check the URL" in cli("run", "demo@0.1", "--out", "s3://bucket/run", status=2).err


def test_a_folder_that_was_made_in_the_console_is_empty(cli, bucket):
    for name in ("made-graph", "made-run", "made.parquet"):
        Location(bucket).fs.call_s3("put_object", Bucket="bucket", Key=f"{name}/", Body=b"")
    cli("prepare", "demo@0.02", "--out", f"{bucket}/made-graph")
    cli("train", f"{bucket}/made-graph", *SMALL[:4], "--epochs", 1, "--out", f"{bucket}/made-run")
    cli("embed", f"{bucket}/made-run", "--out", f"{bucket}/made.parquet")
    assert scalegcl.load_embeddings(f"{bucket}/made.parquet").vectors.shape == (100, 16)


@pytest.mark.parametrize("examples_up_to", [0, pytest.param(2**29, marks=pytest.mark.long)], ids=["large", "small"])
def test_scoring_reads_no_export_back(cli, tmp_path, bucket, proxy, monkeypatch, examples_up_to):
    monkeypatch.setattr("scalegcl.report.figures.EXAMPLES_UP_TO_VALUES", examples_up_to)
    reads = []
    proxy.fails = lambda method, path: reads.append(path) if method == "GET" else None
    job = "run", "synthetic:papers100M@0.00005", *SMALL, "--set", "train.max_steps=1", "--out"
    remote = json.loads(cli(*job, f"{bucket}/kept-{examples_up_to}").out)
    assert reads and not [path for path in reads if path.endswith("embeddings.npy")]

    Location(f"{bucket}/kept-{examples_up_to}/metrics.json").remove()
    later = json.loads(cli("evaluate", f"{bucket}/kept-{examples_up_to}", "--json").out)
    assert remote["test"] and remote["test"] == later["test"] == json.loads(cli(*job, tmp_path).out)["test"]


def test_a_large_file_goes_up_and_comes_down_in_several_streams(tmp_path, bucket, proxy):
    content = np.random.default_rng(0).bytes(2 * uploads.PART_BYTES + 5)
    (tmp_path / "up").write_bytes(content)
    all_three = threading.Barrier(3, timeout=60)

    def wait_for_the_others(method, path):
        if method == "GET" or "partNumber" in path:
            all_three.wait()

    Location(bucket).exists()
    proxy.fails = wait_for_the_others
    Location(tmp_path / "up").copy_to(Location(f"{bucket}/large"))
    Location(f"{bucket}/large").copy_to(Location(tmp_path / "down"))
    assert not all_three.broken and (tmp_path / "down").read_bytes() == content
