"""Ray's own autoscaler, with its mock provider, which starts each node as local processes."""

import json
import os
import re
import subprocess
import tempfile

import pytest

from tests.distributed.test_ray import FLAGS, GRAPH, Cluster, assert_same_run, one_worker
from tests.processes import checkpoint_step, finish, start, wait_for

pytestmark = [pytest.mark.ray, pytest.mark.long]
PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
HEAD_ID = "f" * 51 + "00000"  # as the mock provider expects


@pytest.fixture
def growing():
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder, Cluster(folder) as cluster:
        worker = {"resources": {"CPU": 1, "object_store_memory": 10**8}, "node_config": {}, "max_workers": 2}
        # By its own type, the provider needs a file of defaults that Ray's wheel leaves out.
        provider = {"type": "external", "module": PROVIDER, "gcs_address": cluster.address, "head_node_id": HEAD_ID}
        provider |= dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True)
        settings = {
            "cluster_name": "growing",
            "max_workers": 2,
            "upscaling_speed": 1,
            "idle_timeout_minutes": 5,
            "provider": provider,
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
                "worker": worker,
            },
        }
        commands = "setup", "head_setup", "worker_setup", "initialization", "head_start_ray", "worker_start_ray"
        settings |= {f"{name}_commands": [] for name in commands} | {"file_mounts": {}, "cluster_synced_files": []}
        (cluster.folder / "autoscaling.yaml").write_text(json.dumps(settings))
        cluster.node_environment |= {
            "RAY_FAKE_CLUSTER": "1",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_enable_autoscaler_v2": "1",
            "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
        }
        cluster.add_head(f"--autoscaling-config={folder}/autoscaling.yaml", "--include-dashboard=false")
        yield cluster


def test_a_cluster_that_starts_at_zero_runs_the_job_and_a_preemption_notice_saves_it(growing, tmp_path):
    out = tmp_path / "run"
    log = tmp_path / "log"
    environment = growing.environment | {"RAY_ADDRESS": growing.address}
    rare_checkpoints = "--set=checkpoint.steps=0", "--set=checkpoint.seconds=3600"
    job = "run", GRAPH, *FLAGS, *rare_checkpoints, "--set=resources.device=auto", "--out", out, "--epochs"
    process = start(*job, 10**6, log=log, **environment)
    try:
        wait_for(lambda: (out / "initial.safetensors").exists() or not process.is_alive(), "training to start")
        assert "first node" in log.read_text() and not checkpoint_step(out), log.read_text()
        notice = "--reason=DRAIN_NODE_REASON_PREEMPTION", "--reason-message=spot", "--deadline-remaining-seconds=600"
        command = "ray", "drain-node", f"--address={growing.address}", f"--node-id={HEAD_ID[:-1]}1", *notice
        subprocess.run(command, env=os.environ | growing.environment | {"RAY_AUTH_MODE": "token"}, check=True)
        wait_for(lambda: checkpoint_step(out), "a checkpoint on the notice", 90)
    finally:
        process.terminate()
    assert re.search("A node is about to be taken away", finish(process, log, 130))

    # That node takes no more work, so the autoscaler must bring another.
    epochs = checkpoint_step(out) // 9 + 1
    assert "Resuming at step" in finish(start(*job, epochs, "--device=cpu", log=log, **environment), log)
    assert_same_run(out, one_worker(tmp_path, epochs), 0)
