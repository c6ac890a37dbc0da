"""Real Ray processes. One cluster serves most tests: a head without CPUs, and nodes that can be removed."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import urllib.request
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from safetensors.torch import load_file

import scalegcl
from scalegcl import config
from scalegcl.cli import main
from scalegcl.methods import registry
from scalegcl.pipeline import execution
from scalegcl.pipeline.job import RunJob
from scalegcl.storage.location import Location
from tests.methods.test_own import EXAMPLE
from tests.processes import SECRET, checkpoint_step, finish, fork, free_port, in_worker_group, start, wait_for
from tests.support import blocks_of_page, close, random_edges

pytestmark = pytest.mark.ray
TOKEN = "0123456789abcdef" * 4
# 513 nodes in batches of 64 leave a last batch with fewer seeds than workers.
GRAPH = "demo@0.1026"
SETTINGS = {
    "encoder.width": 16,
    "sampler.batch_size": 64,
    "evaluate.controls": False,
    "checkpoint.steps": 20,
    "resources.threads": 1,
    "resources.device": "cpu",
}
FLAGS = [f"--set={key}={json.dumps(value)}" for key, value in SETTINGS.items()]


def end(process):
    """Kill a process that we started, and all that it started."""
    with suppress(psutil.NoSuchProcess):
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


# `ray start --address` refuses to run while Ray is kept on loopback, so a node starts as ray.cluster_utils does it.
NODE = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

parameters = RayParams(
    gcs_address=sys.argv[1], node_ip_address="127.0.0.1", num_cpus=2, num_gpus=0, object_store_memory=10**8,
    metrics_export_port=int(sys.argv[2]), dashboard_agent_listen_port=0, min_worker_port=0, max_worker_port=0,
)
node = Node(parameters, head=False)
print("Ray runtime started")
signal.pause()
"""


class Cluster:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.port = free_port()
        self.dashboard = free_port()
        self.nodes = []
        self.url = f"http://127.0.0.1:{self.dashboard}"
        self.address = f"127.0.0.1:{self.port}"
        self.environment = {"RAY_AUTH_TOKEN": TOKEN, "RAY_TMPDIR": folder}
        self.node_environment = self.environment | {
            "RAY_AUTH_MODE": "token",
            "RAY_metrics_report_interval_ms": "1000",
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "1000",
            "PYTHONUNBUFFERED": "1",
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            end(node)

    def _start(self, *command):
        log = self.folder / f"node-{len(self.nodes)}.log"
        with log.open("w") as file:
            node = subprocess.Popen(command, env=os.environ | self.node_environment, stdout=file, stderr=file)
        self.nodes.append(node)
        wait_for(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None, "a node", 120)
        assert node.poll() is None, log.read_text()
        return node

    def add_head(self, *options):
        script = Path(__file__).parents[2] / "cluster/local-head.sh"
        # The agent's usual port may be another test's.
        ports = {"port": self.port, "dashboard-port": self.dashboard, "dashboard-agent-listen-port": free_port()}
        self._start(script, *(f"--{name}={port}" for name, port in ports.items()), "--num-cpus=0", *options)

    def add_node(self):
        node = self._start(sys.executable, "-c", NODE, self.address, str(metrics := free_port()))
        node.metrics = metrics
        return node


def workers_of(process):
    members = psutil.Process(process.pid).children(recursive=True)
    return [each for each in members if each.is_running() and "RayTrainWorker" in " ".join(title(each))]


def title(process):
    with suppress(psutil.Error):
        return process.cmdline()
    return []


@pytest.fixture(scope="module")
def cluster(bucket):
    # Its sockets' paths must be short.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder, Cluster(folder) as made:
        made.add_head()
        made.add_node()
        yield made


@pytest.fixture
def client(cluster, tmp_path, bucket):
    """Runs a job command as a user who has the token, and no credentials for the bucket."""

    def run(*arguments, status=0, token=TOKEN):
        environment = {"AWS_SECRET_ACCESS_KEY": SECRET[::-1]} | ({"RAY_AUTH_TOKEN": token} if token else {})
        process = start(*arguments, "--address", cluster.url, log=tmp_path / "client.log", **environment)
        return finish(process, tmp_path / "client.log", status)

    return run


def job_file(folder, source, out, **settings):
    lines = [f"{key} = {json.dumps(value)}" for key, value in (SETTINGS | settings).items()]
    (folder / "job.toml").write_text(
        "\n".join(["version = 1", f'source = "{source}"', f'out = "{out}"', "[settings]", *lines])
    )
    return folder / "job.toml"


def one_worker(folder, epochs):
    scalegcl.run(GRAPH, folder / "one", epochs=epochs, settings=SETTINGS)
    return folder / "one"


def assert_same_run(run, other, tolerance):
    close(scalegcl.load_embeddings(run).vectors, scalegcl.load_embeddings(other).vectors, tolerance)
    for name, tensor in load_file(other / "model.safetensors").items():
        close(load_file(run / "model.safetensors")[name], tensor, tolerance)


def test_two_workers_on_a_private_ray_give_one_workers_result_though_one_is_killed(tmp_path):
    log = tmp_path / "log"
    out = tmp_path / "two"
    job = "run", GRAPH, *FLAGS, "--set=checkpoint.steps=3", "--epochs=3", "--workers=2", "--out", out
    process = start(*job, log=log)
    wait_for(lambda: checkpoint_step(out) or not process.is_alive(), "the first checkpoint")
    started = psutil.Process(process.pid).children(recursive=True)
    workers_of(process)[0].kill()
    said = finish(process, log)
    assert "Starting a local Ray" in said and "Resuming at step" in said
    assert said.count("Computing the vectors") == 1 and "State API" not in said
    assert_same_run(out, one_worker(tmp_path, 3), 1e-4)
    wait_for(lambda: not any(map(title, started)), "our Ray to end", 60)
    assert "Ray" not in finish(start(*job, log=log), log)


def several_runs(folder, cluster):
    """The command on a private Ray, and then, in the same process, `run` on another and on a cluster."""
    with suppress(SystemExit):
        main(["run", GRAPH, *FLAGS, "--epochs=3", "--workers=2", f"--out={folder}/first"])
    for name, environment in {"second": {}, "joined": cluster}.items():
        os.environ.update(environment)
        scalegcl.run(GRAPH, folder / name, epochs=3, workers=2, settings=SETTINGS)


@pytest.mark.long
def test_one_process_runs_on_two_private_rays_and_then_on_a_cluster(cluster, tmp_path):
    log = tmp_path / "log"
    environment = cluster.environment | {"RAY_ADDRESS": cluster.address}
    said = finish(fork(several_runs, tmp_path, environment, log=log), log)
    assert said.count("Starting a local Ray") == 2
    for name in ("second", "joined"):
        assert_same_run(tmp_path / name, tmp_path / "first", 0)


@pytest.mark.gpu
def test_two_workers_share_one_gpu_over_gloo(tmp_path):
    flags = *FLAGS, "--epochs", 3, "--device", "cuda", "--set=resources.gpus_per_worker=0.5"
    for workers in (1, 2):
        job = "run", GRAPH, *flags, "--workers", workers, "--out", tmp_path / str(workers)
        finish(start(*job, log=tmp_path / "log"), tmp_path / "log")
    assert_same_run(tmp_path / "2", tmp_path / "1", 5e-2)


def execute(workers, job):
    os.chdir(Path(job.folder).parent)
    registry.load(job.overrides["method"])
    execution.execute(job, workers)


def own_method(folder):
    (folder / "agreement.py").write_text(EXAMPLE)
    return folder / "agreement.py"


@pytest.mark.long
def test_a_killed_worker_and_a_removed_node_change_nothing_for_a_users_own_method(cli, cluster, tmp_path, monkeypatch):
    doomed = cluster.add_node()
    out = tmp_path / "run"
    log = tmp_path / "log"
    file = own_method(tmp_path)
    job = "run", GRAPH, *FLAGS, "--method=agreement:Agreement", "--epochs", 30, "--workers", 2, "--out"
    environment = cluster.environment | {"RAY_ADDRESS": cluster.address}
    monkeypatch.chdir(tmp_path)
    process = start(*job, out, log=log, **environment)
    try:
        wait_for(lambda: checkpoint_step(out) >= 20, "the first checkpoint")
        workers_of(doomed)[0].send_signal(signal.SIGKILL)
        wait_for(lambda: "Resuming" in log.read_text() or not process.is_alive(), "Ray to retry")
        reached = checkpoint_step(out)
        wait_for(lambda: checkpoint_step(out) > reached, "another checkpoint")
        assert workers_of(doomed)
    finally:
        end(doomed)
        text = finish(process, log)
    assert len(set(re.findall(r"Resuming at step \d+", text))) == 2
    settings = config.merge(SETTINGS, {"train.epochs": 30, "method": "agreement:Agreement"})
    in_worker_group(2, execute, RunJob(str(tmp_path / "undisturbed"), GRAPH, None, settings))
    assert_same_run(out, tmp_path / "undisturbed", 0)
    file.unlink()
    cli("embed", out, "--out", tmp_path / "z.npy")
    close(scalegcl.load_embeddings(tmp_path / "z.npy").vectors, scalegcl.load_embeddings(out).vectors)


def assert_no_secret(cluster, folder, log):
    """Search the job's log, the cluster's API and files, and what the job wrote in this folder of the bucket."""
    request = urllib.request.Request(f"{cluster.url}/api/jobs/", headers={"Authorization": f"Bearer {TOKEN}"})
    files = [path for path in cluster.folder.rglob("*") if path.is_file()]
    assert any("py_modules_files" in str(path) for path in files)
    store = Location(folder).fs
    seen = [log.encode(), urllib.request.urlopen(request).read(), *store.cat(store.find(folder)).values()]
    for path in files:
        with suppress(FileNotFoundError):
            seen.append(path.read_bytes())
            if path.suffix == ".zip":
                archive = zipfile.ZipFile(path)
                seen += map(archive.read, archive.namelist())
    assert not any(secret.encode() in content for content in seen for secret in (SECRET, SECRET[::-1]))


@pytest.mark.long
def test_a_job_from_s3_to_s3_is_stopped_resumed_and_followed_and_leaks_no_secret(
    cli, cluster, client, bucket, tmp_path
):
    cli("prepare", GRAPH, "--out", f"{bucket}/jobs/graph")
    out = f"{bucket}/jobs/run"
    every_second = {"checkpoint.steps": 0, "checkpoint.seconds": 1}
    job = job_file(tmp_path, f"{bucket}/jobs/graph", out, **every_second)
    job_id = re.search(r"raysubmit_\w+", client("submit", job, "--epochs", 10**6))[0]
    wait_for(lambda: checkpoint_step(out), "a checkpoint")

    def gauges():
        url = f"http://127.0.0.1:{cluster.nodes[1].metrics}"
        headers = {"Authorization": f"Bearer {TOKEN}"}
        text = urllib.request.urlopen(urllib.request.Request(url, headers=headers)).read().decode()
        return all(f"ray_scalegcl_{name}" in text for name in ("loss", "seeds_per_second", "memory_bytes"))

    wait_for(gauges, "Ray's metrics", 90)
    assert "RUNNING" in client("jobs", "status", job_id)
    assert "STOPPED" in client("jobs", "stop", job_id)
    step = checkpoint_step(out)
    assert f"Saved a checkpoint at step {step}" in client("jobs", "logs", job_id)
    assert re.search(f"{job_id} +STOPPED", client("jobs", "list"))
    log = client("submit", job, "--follow", "--epochs", epochs := step // 9 + 1)
    assert f"Resuming at step {step} " in log and "GGD, trained" in log and "for 1 CPU workers" in log
    vectors = scalegcl.load_embeddings(out).vectors
    assert vectors.shape == (513, 16)
    close(vectors, scalegcl.load_embeddings(one_worker(tmp_path, epochs)).vectors)
    assert_no_secret(cluster, f"{bucket}/jobs", log)


def test_the_shipped_job_goes_from_parquet_on_s3_to_parquet_on_s3_with_our_own_method(
    cluster, client, bucket, tmp_path, monkeypatch
):
    ids = pd.Series([f"customer {number}" for number in range(100)])
    edges = pd.DataFrame(ids.to_numpy()[random_edges(100, 500)], columns=["source", "target"])
    edges[:200].to_parquet(f"{bucket}/warehouse/edges/part-0.parquet")
    edges[200:].to_parquet(f"{bucket}/warehouse/edges/part-1.parquet")
    pd.DataFrame({"id": ids, "spend": ids.index**2}).to_parquet(f"{bucket}/warehouse/nodes/part-0.parquet")
    shipped = (Path(__file__).parents[2] / "jobs/own-tables.toml").read_text()
    (tmp_path / "job.toml").write_text(shipped.replace("s3://YOUR-BUCKET", bucket))
    monkeypatch.chdir(own_method(tmp_path).parent)
    own = "--set=method=agreement:Agreement", "--set=evaluate.controls=false"
    said = client("submit", tmp_path / "job.toml", "--follow", "--epochs", 1, *own)
    assert "Link prediction" in said and "Agreement, trained" in said
    exported = pd.read_parquet(f"{bucket}/embeddings/customers.parquet")
    assert sorted(exported.id) == sorted(ids)
    close(np.stack(exported.embedding), scalegcl.load_embeddings(f"{bucket}/runs/customers").vectors)
    assert_no_secret(cluster, f"{bucket}/runs/customers", said)


def test_the_manuals_job_exports_and_can_end_in_answers(client, tmp_path):
    (_, job), (_, command) = blocks_of_page("pretrain.md")[-2:]
    job = job.replace("ogbn-arxiv", "synthetic:arxiv@0.002").replace("~/scalegcl-runs", str(tmp_path))
    answers = f'[predict]\nout = "{tmp_path}/p.csv"\n[recommend]\nout = "{tmp_path}/r.parquet"\ncount = 2\n'
    (tmp_path / "arxiv.toml").write_text(f"{job}evaluate.controls = false\n{answers}")
    said = client(*command.replace("arxiv.toml", str(tmp_path / "arxiv.toml")).split()[1:])
    nodes = len(pd.read_parquet(tmp_path / "arxiv.parquet"))
    assert f"{nodes} predictions are in" in said and len(pd.read_csv(tmp_path / "p.csv")) == nodes
    assert len(pd.read_parquet(tmp_path / "r.parquet")) == 2 * nodes


@pytest.mark.long
def test_plain_ray_job_submit_works_and_bad_input_is_not_retried(cluster, tmp_path):
    diverging = "--set=train.learning_rate=1e30", "--out", tmp_path / "run"
    command = "ray", "job", "submit", "--address", cluster.url, "--", "scalegcl", "run", GRAPH, *FLAGS[:2], *diverging
    done = subprocess.run(command, env=os.environ | cluster.environment, capture_output=True, text=True, timeout=300)
    assert done.returncode and "exit code 2" in done.stdout and "The loss is not finite" in done.stdout, done.stdout
    assert "Traceback" not in done.stdout and "RETRY" not in done.stdout


def test_what_cannot_work_is_said_promptly(cli, client, tmp_path):
    job = job_file(tmp_path, GRAPH, tmp_path / "run")
    assert "needs 8 GPUs, and this cluster can have at most 0" in client(
        "submit", job, "--device=cuda", "--workers=8", status=2
    )
    assert "token is missing or wrong" in client("jobs", "list", token=None, status=2)
    assert "token is missing or wrong" in client("jobs", "list", token="wrong", status=2)
    assert "does not exist" in client("jobs", "status", "nobody", status=2)
    assert "No Ray cluster answers" in cli("submit", job, "--address", f"127.0.0.1:{free_port()}", status=2).err
