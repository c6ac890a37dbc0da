import threading

import numpy as np
import pytest

import scalegcl
from scalegcl.machine.team import Team
from scalegcl.runs.sharing import exclusive
from scalegcl.storage import lease
from scalegcl.storage.location import Location
from tests.processes import wait_for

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
    folder, team = Location(f"{bucket}/leased"), Team()
    (folder / ".lock").write_bytes(b"left by a killed job")
    with exclusive(folder, team):
        with pytest.raises(scalegcl.InputError, match="Another job"), exclusive(folder, Team()):
            pass
        wait_for(lambda: (folder / ".lock").write_bytes(b"a usurper") or team.stop.wait(0.5), "the loss to be noticed")
        with pytest.raises(scalegcl.InputError, match="Another job"):
            team.lead(threading.get_ident)
    assert (folder / ".lock").read_bytes() == b"a usurper"


def test_a_missing_bucket_and_credentials_in_a_url_are_explained(cli, bucket):
    assert "no-such-bucket" in cli("run", "demo@0.1", "--out", "s3://no-such-bucket/run", status=2).err
    error = cli("run", "demo@0.1", "--out", "s3://key:hunter2@bucket/run", status=2).err
    assert "credentials" in error and "hunter2" not in error
