import numpy as np
import pytest
import torch

from scalegcl import kernels
from scalegcl.graph.adjacency import Adjacency
from scalegcl.kernels import cpu, ops
from scalegcl.kernels.keys import EdgeDrop, Key
from scalegcl.kernels.topology import Affine, Block, Hop
from tests.support import adjacency, close, normalised, random_edges, topology_of


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def outputs_and_gradients(function, tensors):
    tensors = [tensor.detach().clone().requires_grad_(tensor.requires_grad) for tensor in tensors]
    out = function(*tensors)
    probe = normal(*out.shape, seed=9).to(out)
    return out, *torch.autograd.grad(out, [tensor for tensor in tensors if tensor.requires_grad], probe)


def assert_same(fast, plain, tensors, device, tolerance=2e-5):
    actual = outputs_and_gradients(fast, [tensor.to(device) for tensor in tensors])
    expected = outputs_and_gradients(plain, [tensor.double() for tensor in tensors])
    for one, other in zip(actual, expected, strict=True):
        close(one, other, tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("width", [1, 13, 300])
def test_gather_features(device, dtype, width):
    x = normal(20, width).to(dtype)
    index = (normal(7, 4).abs() * 5).int()
    weight = normal(7, 4, seed=1).relu()
    shift = normal(width, seed=2)
    gain = normal(width, seed=3)
    row_scale = normal(20, seed=4)
    expected = (weight[..., None] * ((x.double() * row_scale[:, None] - shift) * gain)[index.long()]).sum(1)
    x, index, weight, *affine = (tensor.to(device) for tensor in (x, index, weight, shift, gain, row_scale))
    close(kernels.backend(x).gather_features(x, index, weight, Affine(*affine), torch.float32), expected)


def plain_layer_sum(weight):
    def function(x, matrix, bias, slope):
        h = torch.nn.functional.prelu(x @ matrix + bias, slope)
        return (h.view(*weight.shape, -1) * weight[..., None]).sum(1)

    return function


@pytest.mark.parametrize("width", [5, 300])
def test_layer_sum_and_its_gradients(device, width):
    weight = normal(70, 3).relu()
    tensors = [normal(210, 6), normal(6, width), normal(width), torch.tensor([-0.3])]
    tensors = [tensor.requires_grad_() for tensor in tensors]
    block = Block(weight.to(device))
    assert_same(lambda *inputs: ops.layer_sum(*inputs, block), plain_layer_sum(weight), tensors, device)


@pytest.mark.parametrize(("inputs", "width"), [(5, 7), (100, 140), (128, 256)])
def test_the_fused_first_layer_and_its_gradients(triton_device, monkeypatch, inputs, width):
    from scalegcl.kernels import gpu

    monkeypatch.setattr(gpu, "FUSED_PROGRAMS", 4)  # so that a program loops over several tiles
    weight = normal(150, 3).relu()
    x = normal(450, inputs).half()
    parameters = [normal(inputs, width).half().float(), normal(width), torch.tensor([0.25])]
    block = Block(weight.to(triton_device))
    tensors = [x, *(parameter.requires_grad_() for parameter in parameters)]
    assert_same(lambda *each: ops.layer_sum(*each, block, True), plain_layer_sum(weight), tensors, triton_device, 5e-3)


@pytest.mark.parametrize("weighted", [False, True])
def test_add_affine_and_its_gradients(device, weighted):
    if weighted:
        mass = normal(7, seed=1)
    else:
        mass = torch.ones(7)
    tensors = [each.requires_grad_() for each in (normal(7, 5), normal(7, 3), normal(3, 5), normal(5))]

    def fast(h, *rest):
        return ops.add_affine(h.clone(), *rest, mass.to(device) if weighted else None)

    assert_same(fast, lambda h, x, matrix, bias: h + x @ matrix + mass[:, None] * bias, tensors, device)


@pytest.mark.parametrize("undirected", [True, False])
@pytest.mark.parametrize(("weighting", "rate"), [("gcn", 0), ("gcn", 0.4), ("mean", 0.4)])
def test_propagate_and_its_transpose(device, undirected, weighting, rate):
    a = adjacency(random_edges(14, 50), 14, undirected)
    drop = None
    if rate:
        drop = EdgeDrop(Key.of(4), rate)
    matrix = normalised(a, weighting)
    if drop:
        # The sampler's coins at full fan-out, which full batch must share.
        index, weight = cpu.sample(topology_of(a, weighting), torch.arange(14).int(), 13, Key.of(0), drop)
        survivors = torch.zeros(14, 14).scatter_add_(1, index.long(), weight) > 0
        assert 0 < (survivors * a).sum() < a.sum()
        matrix = torch.where(a > 0, survivors * matrix / (1 - rate), matrix)
    topology = topology_of(a, weighting, device)
    assert_same(lambda x: ops.propagate(topology, x, drop), matrix.matmul, [normal(14, 11).requires_grad_()], device)


def test_long_rows_and_slices_of_rows(device, monkeypatch):
    if kernels.backend(torch.empty(0, device=device)) is not cpu:
        monkeypatch.setattr("scalegcl.kernels.gpu.WINDOW", 4)
    a = adjacency(random_edges(24, 200), 24)
    x = normal(24, 9).to(device)
    topology = topology_of(a, device=device)
    out = torch.empty_like(x)
    for start, stop in topology.spans(50):
        kernels.backend(x).propagate(topology.rows(start, stop), x, None, out[start:stop])
    close(out, normalised(a) @ x.cpu().double())


@pytest.mark.parametrize("width", [11, 96])
@pytest.mark.parametrize("hop", [Hop(gain=2), Hop(own=-0.5), Hop(1.5, 0.25, -2)], ids=str)
def test_a_hop_adds_its_input_and_what_it_overwrites(device, width, hop):
    a = adjacency(random_edges(12, 30), 12)
    x = normal(12, width)
    old = normal(12, width, seed=1)
    topology = topology_of(a, "mean", device)
    out = (old if hop.kept else old * torch.nan).clone().to(device)
    for start, stop in topology.spans(25):
        kernels.backend(out).propagate(topology.rows(start, stop), x.to(device), None, out[start:stop], hop)
    close(out, hop.gain * normalised(a, "mean") @ x.double() + hop.own * x + hop.kept * old)


def test_a_long_row_is_summed_without_drift():
    leaves = 1_000_000
    indptr = torch.tensor([0, leaves, leaves])
    indices = torch.ones(leaves, dtype=torch.int32)
    means = Adjacency(indptr, indices).normalised("mean")
    out = cpu.propagate(means, torch.full((2, 8), 0.1), None, torch.empty(2, 8))
    assert np.allclose(out[0], 0.1, rtol=1e-4)


def test_gather_features_across_the_cpus_tasks():
    x = normal(20, 107)
    index = (normal(600, 4).abs() * 4).int()
    weight = normal(600, 4, seed=1).relu()
    shift = normal(107, seed=2)
    gain = normal(107, seed=3)
    actual = kernels.backend(x).gather_features(x, index, weight, Affine(shift, gain), torch.float32)
    close(actual, (weight.double()[:, :, None] * ((x - shift) * gain)[index.long()]).sum(1))


@pytest.mark.parametrize("shape", [(256, 128, 384), (128, 128, 128), (257, 128, 128), (0, 128, 128)])
def test_a_product_and_its_gradients_equal_torchs(shape):
    a, b = (torch.randn(size, requires_grad=True) for size in (shape[:2], shape[1:]))
    weights = torch.randn(shape[::2])
    results = []
    for out in (ops.product(a, b), (a.double() @ b.double()).float()):
        results.append([out, *torch.autograd.grad(out, (a, b), weights)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_a_samples_product_in_pieces_equals_torchs():
    rows = torch.randn(2 * cpu.PIECE_ROWS + 77, 128)
    matrix = torch.randn(128, 256)
    close(cpu.sample_product(rows, matrix), rows.double() @ matrix.double())
    close(cpu.sample_product(rows.T, rows), rows.double().T @ rows.double())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("width", [32, 64, 160])
@pytest.mark.parametrize("weighting", ["mean", "looped mean"])
def test_plain_means_of_round_widths_have_the_bits_of_any_other_width(dtype, width, weighting):
    a = adjacency(random_edges(40, 300), 44)
    topology = topology_of(a, weighting)
    x = normal(44, width + 1).to(dtype)
    ours, usual = (cpu.propagate(topology, each, None, torch.empty_like(each)) for each in (x[:, 1:].clone(), x))
    assert torch.equal(ours, usual[:, 1:])
    close(ours.float(), normalised(a + (weighting != "mean") * torch.eye(44), "mean") @ x[:, 1:].double(), 2e-3)
