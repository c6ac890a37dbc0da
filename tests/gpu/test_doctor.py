import json
import re
from pathlib import Path

import pytest
import torch

import scalegcl
from scalegcl.kernels import cpu
from scalegcl.machine import gpus

JOB = (
    "train",
    "demo@0.1",
    "--set=recipe=ogbn-arxiv",
    "--set=encoder.width=16",
    "--set=sampler.batch_size=64",
    "--set=sampler.num_neighbors=3",
)
KERNELS = ["permute", "mask", "walk", "sample", "aggregate", "spread", "fused_forward", "fused_backward", "propagate"]


def statuses(printed):
    return {check["name"]: check["status"] for check in json.loads(printed.out)["checks"]}


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Makes the driver's program give this answer."""

    def answer(text, status=0):
        (program := tmp_path / "bin/nvidia-smi").parent.mkdir()
        program.write_text(f"#!/bin/sh\necho '{text}'\nexit {status}\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(program.parent), prepend=":")
        gpus.driver.cache_clear()

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    yield answer
    gpus.driver.cache_clear()


def test_the_doctor_describes_a_machine_and_checks_its_cpu(cli):
    found = json.loads((printed := cli("doctor", "--device", "cpu", "--json")).out)
    assert found["versions"]["scalegcl"] == scalegcl.__version__ and found["versions"]["torch"] in torch.__version__
    assert min(found["cores"], found["memory"], *found["disk"].values()) > 0 and found["ok"]
    assert list(statuses(printed).values()) == ["ok"] * 7
    assert re.search(r"cores.*Disk.*NVIDIA driver.*propagate +ok", cli("doctor", "--device", "cpu").out, re.DOTALL)


def test_the_doctor_finds_a_wrong_kernel_on_the_cpu(cli, monkeypatch):
    monkeypatch.setattr(cpu, "permute", lambda ids, size, key: ids)
    assert statuses(cli("doctor", "--device", "cpu", "--json", status=1))["permute"] == "wrong"


def test_the_doctor_passes_a_sound_gpu(gpu, cli):
    printed = cli("doctor", "--json")
    assert set(statuses(printed).values()) == {"ok"} and {"replay", "training step"} < set(statuses(printed))
    assert json.loads(printed.out)["cards"][0]["name"] in cli("doctor").out


@pytest.mark.pretend
@pytest.mark.parametrize("pretend", [{"interpreted": not torch.cuda.is_available()}], indirect=True)
def test_the_kernels_own_code_passes_the_checks(pretend, pretend_device):
    from scalegcl.machine.checks import check_kernels
    from tests.kernels.launched import KERNELS as launched

    assert [verdict for verdict in check_kernels(pretend_device) if verdict.status != "ok"] == []
    assert {f"triton.{kernel.fn.__name__}" for kernel in launched} <= {launch.name for launch in pretend.launches}


def spoil_kernel(monkeypatch, name, error=None):
    from tests.pretend.launches import StandIns

    sound = getattr(StandIns, name)

    def faulty(a):
        if error:
            raise error
        sound(a)
        if name == "fused_backward":
            result = a.matrix_sums
        else:
            result = a.index if name == "sample" else a.out
        result.view(-1)[: max(1, result.numel() // 2)] += 1

    monkeypatch.setattr(StandIns, name, faulty)


@pytest.mark.pretend
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_wrong_result_stops_a_run_before_it_writes(pretend, cli, tmp_path, monkeypatch, kernel):
    spoil_kernel(monkeypatch, kernel)
    assert "gave a wrong result on cuda:0" in cli(*JOB, "--out", tmp_path / "run", status=1).err
    assert not (tmp_path / "run").exists()
    assert "wrong" in statuses(cli("doctor", "--json", status=1)).values()


@pytest.mark.pretend
def test_a_kernel_that_has_no_substitute_and_cannot_run_is_explained(pretend, cli, tmp_path, monkeypatch):
    spoil_kernel(monkeypatch, "sample", RuntimeError("Failed to find C compiler"))
    error = cli(*JOB, "--out", tmp_path / "run", status=2).err
    assert "Failed to find C compiler" in error and "--device cpu" in error


@pytest.mark.pretend
@pytest.mark.parametrize("broken", ["fused layer", "replay"])
def test_a_fast_path_that_fails_gives_way_to_plain_launches(pretend, cli, tmp_path, monkeypatch, broken):
    def refuse(*_, **__):
        raise RuntimeError("CUDA error: operation not supported")

    cli(*JOB, "--out", tmp_path / "sound")
    if broken == "replay":
        monkeypatch.setattr(torch.cuda, "graph", refuse)
    else:
        spoil_kernel(monkeypatch, "fused_backward", ValueError("out of resource: shared memory"))
    pretend.launches.clear()
    assert f"Warning: The {broken} fails on cuda:0" in cli(*JOB, "--out", tmp_path / "plain").err
    assert any(launch.recorded for launch in pretend.launches) == (broken != "replay")
    from safetensors.torch import load_file

    sound, plain = (load_file(tmp_path / name / "checkpoint.safetensors")["losses"] for name in ("sound", "plain"))
    torch.testing.assert_close(plain, sound, rtol=2e-2, atol=0)
    assert statuses(cli("doctor", "--json"))[broken] == "failed"


@pytest.mark.parametrize(
    ("answer", "built_for", "hidden", "cause"),
    [
        (("NVIDIA H100, 550.54",), None, False, "has NVIDIA H100, but the CPU is used: .* built without CUDA"),
        (("NVIDIA H100, 550.54",), "13.0", True, "CUDA_VISIBLE_DEVICES is '', which hides every GPU"),
        (("NVIDIA H100, 550.54",), "13.0", False, "built for CUDA 13.0, .*driver is too old.* on driver 550.54"),
        (("Driver/library version mismatch", 18), "13.0", False, r"no NVIDIA driver answers \(Driver/library"),
    ],
)
def test_auto_says_why_it_leaves_a_gpu_unused(cli, tmp_path, monkeypatch, nvidia_smi, answer, built_for, hidden, cause):
    def too_old():
        raise RuntimeError("The NVIDIA driver is too old")

    nvidia_smi(*answer)
    monkeypatch.setattr(torch.version, "cuda", built_for)
    monkeypatch.setattr(torch.cuda, "init", too_old)
    if hidden:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for command in ((*JOB, "--out", tmp_path / "run"), ("plan", "demo"), ("doctor",)):
        assert len(re.findall(cause, cli(*command).err)) == 1
    assert "Warning" not in cli("plan", "demo", "--device", "cpu").err
    assert re.search(cause.rpartition(": ")[2], cli("plan", "demo", "--device", "cuda", status=2).err)


@pytest.mark.pretend
@pytest.mark.parametrize("pretend", [{"capability": (7, 0)}], indirect=True)
def test_auto_passes_over_a_gpu_that_torch_has_no_code_for(pretend, cli):
    printed = cli("plan", "demo")
    assert "steps on cpu" in printed.out and "older than sm_75, and this one is sm_70" in printed.err


def test_only_the_machine_package_asks_about_cuda():
    package = Path(scalegcl.__file__).parent
    asking = [
        file
        for file in package.rglob("*.py")
        if re.search(r"is_cuda|torch\.cuda|\.cuda\(|device\.type", file.read_text())
    ]
    assert {file.parent.name for file in asking} == {"machine"}
