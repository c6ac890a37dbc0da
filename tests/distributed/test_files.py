"""Job files, and the shipped cluster manifests. These are validated, not deployed."""

import gzip
import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from scalegcl import InputError
from scalegcl.base.settings import ResourceSettings
from scalegcl.distributed.job_file import JobFile
from scalegcl.distributed.train import worker_needs

jsonschema, ray = map(pytest.importorskip, ("jsonschema", "ray"))
jobs = pytest.importorskip("scalegcl.distributed.jobs")
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = 3\nnovelty = 1", "newer than this release"),
        ('source = "demo"\nout = "/x"', "version: Field required"),
        ('version = 1\nsource = "demo"\nout = "runs/x"', "would vanish"),
        ('version = 1\nsource = "demo"\nout = "/x"\nexport.out = "z.npy"', "export.out = z.npy would vanish"),
        ('version = 1\nsource = "graphs/mine"\nout = "/x"', "would be looked for"),
        ('version = 1\nsource = "demo"\nout = "s3://YOUR-BUCKET/x"', "placeholder"),
        ('version = 1\nsource = "demo"\nout = "s3://key:secret@bucket/x"', "credentials"),
        ('version = 1\nsorce = "demo"\nout = "/x"', "Did you mean source?"),
        ('version = 1\nsource = "demo"\nout = "/x"\nworkers = 2', "under [settings]"),
        ('version = 1\nsource = "demo"\nout = "/x"\nsettings.train.epoch = 2', "Did you mean train.epochs?"),
        ('version = 1\nout = "/x"', "needs a source"),
        ("version = ", "not valid"),
    ],
)
def test_a_bad_job_is_refused_before_anything_is_sent(cli, tmp_path, text, message):
    (tmp_path / "job.toml").write_text(text)
    assert message in cli("submit", tmp_path / "job.toml", "--address", "unused://", status=2).err


def test_a_users_text_stays_one_argument_of_the_entrypoint():
    out = '/runs/it\'s $(echo x); `y` "z"'
    command = jobs.entrypoint(JobFile(version=2, out=out, source="demo")).replace(
        "exec python -m scalegcl.cli.entry", "printf %s"
    )
    assert len(shlex.split(command)) == 3
    assert json.loads(subprocess.check_output(command, shell=True))["out"] == out


def test_only_the_package_is_shipped(tmp_path):
    files = [path for path in jobs.copy_package(tmp_path).rglob("*") if path.is_file()]
    assert {path.suffix for path in files} <= {".py", ".toml", ".html"}
    assert tmp_path / "scalegcl/config/recipes/ggd.toml" in files and [path.name for path in tmp_path.iterdir()] == [
        "scalegcl"
    ]


def test_workers_are_planned_from_the_cluster_not_the_driver():
    assert worker_needs(ResourceSettings(workers=2), {"CPU": 8, "GPU": 2}, lambda: False) == {"GPU": 1, "CPU": 1}
    assert worker_needs(ResourceSettings(workers=2), {"CPU": 8, "GPU": 0}, lambda: False) == {"CPU": 1}
    with pytest.raises(InputError, match="needs 3 GPUs, and this cluster can have at most 2"):
        worker_needs(ResourceSettings(workers=3), {"CPU": 8, "GPU": 2}, lambda: False)
    assert worker_needs(ResourceSettings(workers=8, device="cuda"), {"CPU": 0, "GPU": 0}, lambda: True)["GPU"] == 1


def closed(schema):
    """Kubernetes drops unknown fields without a word, so a test must refuse them."""
    if isinstance(schema, dict):
        schema = {key: closed(value) for key, value in schema.items()}
        if schema.get("type") == "object" and "properties" in schema:
            schema.setdefault("additionalProperties", False)
    return schema


@pytest.mark.parametrize(("file", "kind"), [("ray-cluster.yaml", "rayclusters"), ("ray-job.yaml", "rayjobs")])
def test_kuberay_manifests(file, kind):
    path = Path(os.environ.get("KUBERAY_SCHEMAS", "missing")) / f"kuberay-v1.7.0-{kind}.json.gz"
    if not path.exists():
        pytest.skip(f"set KUBERAY_SCHEMAS to a folder that holds {path.name}")
    manifest = yaml.safe_load((ROOT / "cluster" / file).read_text())
    jsonschema.Draft4Validator(closed(json.loads(gzip.decompress(path.read_bytes())))).validate(manifest)
    cluster = manifest["spec"].get("rayClusterSpec", manifest["spec"])
    assert cluster["authOptions"]["mode"] == "token" and cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    worker = cluster["workerGroupSpecs"][0]["template"]["spec"]["containers"][0]["resources"]
    assert worker["limits"]["nvidia.com/gpu"] and worker["limits"]["cpu"] == worker["requests"]["cpu"]
    if kind == "rayjobs":
        assert "--out s3://" in manifest["spec"]["entrypoint"]


def test_the_cluster_launcher_file():
    launcher = yaml.safe_load((ROOT / "cluster/launcher-aws.yaml").read_text())
    jsonschema.validate(
        launcher, json.loads(Path(ray.__file__).with_name("autoscaler").joinpath("ray-schema.json").read_text())
    )
    for node_type in launcher["available_node_types"].values():  # Ray's defaults for both are too old or too weak.
        assert {"ImageId", "IamInstanceProfile"} <= set(node_type["node_config"])
    assert f"FROM rayproject/ray:{ray.__version__}-" in (ROOT / "cluster/Dockerfile").read_text()
    assert "--dashboard-host=127.0.0.1" in launcher["head_start_ray_commands"][-1]
