import gc
import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from scalegcl.base import progress

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

from scalegcl import kernels
from scalegcl.base.settings import ResourceSettings
from scalegcl.cli import main
from scalegcl.distributed.cluster import PRIVATE
from scalegcl.machine import gpus
from scalegcl.storage.location import Location
from tests.processes import SECRET, free_port, listening, wait_for
from tests.support import skip_charts

# Before any test module imports Ray, which reads these once.
for name in [name for name in os.environ if name.startswith(("RAY_", "AWS_"))]:
    del os.environ[name]
os.environ |= PRIVATE


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test sees the user's cache, cluster or credentials, and neither Ray nor boto probes for a cloud."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ |= {
        "HOME": str(home),
        "SCALEGCL_CACHE": str(tmp_path_factory.mktemp("cache")),
        "AWS_EC2_METADATA_DISABLED": "true",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }


@pytest.fixture(scope="session")
def bucket(private_environment):
    """The URL of a bucket on an S3 server on loopback. The environment holds its credentials."""
    port = free_port()
    server = subprocess.Popen(["moto_server", "-H", "127.0.0.1", "-p", str(port)], stderr=subprocess.DEVNULL)
    os.environ |= {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    try:
        wait_for(lambda: listening(port), "the S3 server")
        Location("s3://bucket").fs.mkdir("bucket")
        yield "s3://bucket"
    finally:
        server.terminate()
        server.wait()


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """A test that would reach for the network fails before it looks a name up."""
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host not in (None, "", "localhost", "127.0.0.1", "::1", socket.gethostname()):
            pytest.fail(f"a test tried to reach {host}")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture(autouse=True)
def no_charts(request, monkeypatch):
    if request.path.parent.name != "report":
        skip_charts(monkeypatch.setattr)


@pytest.fixture(autouse=True)
def every_step_shown(monkeypatch):
    """Tests tell from the log which steps were done."""
    monkeypatch.setattr(progress, "_is_detailed", True)


def pytest_itemcollected(item):
    if (
        "triton_device" in item.fixturenames
        or getattr(item, "callspec", None)
        and item.callspec.params.get("device") == "triton"
    ):
        item.add_marker("triton")


def pytest_sessionfinish():
    gc.unfreeze()


def pytest_runtest_setup(item):
    gc.freeze()  # A run collects before each stage, and would walk every imported module each time.
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device; run make test-gpu on a machine with one")


@pytest.fixture
def triton_device(monkeypatch):
    """Where the Triton kernels run: a real GPU, or else the CPU, in the interpreter."""
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        return torch.device("cuda")
    from scalegcl.kernels import gpu as on_triton

    monkeypatch.setattr(kernels, "of", lambda _: on_triton)
    return torch.device("cpu")


@pytest.fixture
def pretend(request):
    """The pretend GPU, in this process. An indirect parameter gives its options."""
    pytest.importorskip("triton")
    from tests.pretend import PretendGpu, inserted

    with inserted(PretendGpu(**getattr(request, "param", {}))) as gpu:
        yield gpu


@pytest.fixture(
    params=[pytest.param("pretend", marks=pytest.mark.pretend), pytest.param("real", marks=pytest.mark.gpu)]
)
def gpu(request):
    """The Device of the pretend GPU, and then of a real one."""
    if request.param == "pretend":
        request.getfixturevalue("pretend")
    return gpus.choose(ResourceSettings(device="cuda"))


@pytest.fixture(params=["numba", "triton"])
def device(request):
    if request.param == "triton":
        return request.getfixturevalue("triton_device")
    return torch.device("cpu")


@pytest.fixture
def datasets():
    """Finds a real data set's folder, or skips."""

    def find(name):
        folder = Path(os.environ.get("SCALEGCL_DATA", "missing")) / name
        if not folder.is_dir():
            pytest.skip(f"set SCALEGCL_DATA to a folder that holds {name}")
        return folder

    return find


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, checks its exit status, and returns what it printed."""

    def run(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        print(printed.err, file=sys.stderr)
        assert stopped.value.code in (status if isinstance(status, tuple) else [status])
        return SimpleNamespace(out=printed.out, err=printed.err, status=stopped.value.code)

    return run
