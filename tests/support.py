"""Small graphs, and the plain dense float64 maths that the fast paths are held to."""

import gzip
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from scalegcl import config, kernels
from scalegcl.base.settings import ResourceSettings
from scalegcl.graph.adjacency import Adjacency
from scalegcl.graph.builder import staging, write_store
from scalegcl.graph.source import EdgeRows, RowChunk, Source
from scalegcl.kernels import cpu
from scalegcl.machine import gpus
from scalegcl.machine.device import CPU
from scalegcl.machine.resources import Resources
from scalegcl.machine.workers import WorkerGroup
from scalegcl.model.encoding import Encoding
from scalegcl.modelling.trainers import new_encoder, new_trainer
from scalegcl.modelling.workspace import Workspace
from scalegcl.pipeline.folder import RunFolder
from scalegcl.pipeline.stages.base import Sizes
from scalegcl.storage.cache import cache_root
from scalegcl.storage.location import Location
from scalegcl.vectors.model import Model

RESOURCES = Resources(2, 4 * 10**9)
PLAIN = {
    "encoder": {"width": 8, "layers": 2, "layer_norm": False},
    "train": {"epochs": 1, "holdout": 0},
    "output.parts": False,
}
CONTRAST = {"ggd": {"contrast": 1, "walk": 2}}
PADDED = replace(CPU, padded=True)


def in_float32(device):
    return replace(device, dtype=torch.float32, fused_inputs=0)


def device_at(place):
    """A float32 Device for the `device` fixture's place, with the layout that its kernels take."""
    if place.type == "cuda":
        return in_float32(gpus.choose(ResourceSettings(device="cuda")))
    if kernels.of(place) is cpu:
        return CPU
    return PADDED


def random_edges(nodes, edges, seed=0):
    """Skewed degrees, with duplicates and self loops. The last node is isolated."""
    return (np.random.default_rng(seed).random((edges, 2)) ** 2 * (nodes - 1)).astype(np.int64)


def adjacency(edges, nodes, undirected=True):
    a = torch.zeros(nodes, nodes, dtype=torch.float64)
    a[edges[:, 0], edges[:, 1]] = 1
    return (torch.maximum(a, a.T) if undirected else a).fill_diagonal_(0)


def normalised(a, weighting="gcn"):
    if weighting == "mean":
        return a / a.sum(1, keepdim=True).clamp(min=1e-30)
    scale = (a.sum(1) + 1).rsqrt()
    return scale[:, None] * (a + torch.eye(len(a))) * scale


def adjacency_of(a, device=CPU.place):
    indptr = torch.cat([torch.zeros(1), a.sum(1).cumsum(0)]).long()
    return Adjacency(indptr.to(device), a.nonzero()[:, 1].int().to(device), torch.equal(a, a.T))


def topology_of(a, weighting="gcn", device=CPU.place):
    return adjacency_of(a, device).normalised(weighting)


def dense(topology):
    """The adjacency of a graph or a topology."""
    indptr, indices = (torch.tensor(array.tolist()).long() for array in (topology.indptr, topology.indices))
    a = torch.zeros(len(indptr) - 1, len(indptr) - 1, dtype=torch.float64)
    values = torch.tensor([1] if topology.weights is None else topology.weights.tolist()).double()
    return a.index_put_((torch.repeat_interleave(indptr.diff()), indices), values, accumulate=True)


def dense_encode(encoder, a_hat, x):
    """x is already scaled. Gradients reach the encoder's own parameters."""
    h = x.double()
    for layer in encoder.layers:
        weights = {name: value.cpu().double() for name, value in layer.named_parameters()}
        out = a_hat @ h @ weights["matrix"] + weights["bias"]
        if "root" in weights:
            out = out + h @ weights["root"]
        if "norm.weight" in weights:
            out = torch.layer_norm(out, out.shape[1:], weights["norm.weight"], weights["norm.bias"])
        out = torch.where(out > 0, out, out * weights["slope"])
        if "skip" in weights:
            h = out + h @ weights["skip"] + weights["skip_bias"]
        else:
            h = out
    return h


def scaled(encoder, x):
    x = torch.tensor(np.array(x)).double()
    scaling = encoder.scaling
    if scaling.mode == "row":
        x = x / x.abs().sum(1, keepdim=True).clamp(min=1e-30)
    return (x - scaling.shift.cpu()) * scaling.gain.cpu()


def close(actual, expected, tolerance=2e-5):
    """Equal to within a share of the largest expected value."""
    actual, expected = (
        torch.as_tensor(np.array(each) if isinstance(each, np.ndarray) else each) for each in (actual, expected)
    )
    actual = actual.detach().cpu().double()
    expected = expected.detach().cpu().double()
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * max(float(expected.abs().max()), 1e-3))


def temporary_folder():
    cache_root().mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(dir=cache_root()))


def store(edges, x, labels=None, folder=None, resources=RESOURCES, weights=None):
    source = Source("test", len(x), x.shape[1], lambda: [(edges[:, 0], edges[:, 1])], lambda: [x])
    if labels is None:
        source.labels = None
    else:
        source.labels = lambda: [labels]
    if weights is not None:
        table = {"name": "edges", "directed": False, "time": None, "numbers": []}
        source.edge_rows = EdgeRows([table], lambda: [RowChunk(0, tuple(edges.T), weights)], weighted=True)
    with staging(folder or temporary_folder()) as work:
        return write_store(source, work, resources)


def small_graph(nodes=40, edges=120, features=6, seed=0, labelled=False, weighted=False):
    rng = np.random.default_rng(seed)
    x = rng.normal(1, 2, (nodes, features)).astype(np.float32)
    labels = (x[:, 0] > 1).astype(np.int32)
    weights = rng.lognormal(0, 1.5, edges)
    return store(
        random_edges(nodes, edges, seed), x, labels if labelled else None, weights=weights if weighted else None
    )


def workspace(graph, settings=None, device=CPU, workers=None):
    overrides = config.merge(PLAIN, settings or {})
    if overrides.get("method", "ggd") == "ggd":
        overrides = config.merge({"ggd": {"contrast": 0, "edge_drop": 0}}, overrides)
    resources = replace(RESOURCES, device=device, gpu_memory=device.memory)
    workers = workers or WorkerGroup()
    scratch = Location(
        workers.all_gather(temporary_folder())[0] if torch.distributed.is_initialized() else temporary_folder()
    )
    encoding = Encoding(weighted=graph.weights is not None)
    return Workspace(graph, config.resolve(overrides, graph.shape), resources, workers, scratch, encoding)


def plain_vectors(engine, encoder, space):
    return Model(encoder, None).vectors(engine, space.graph, None, space.settings.embed)


def perturbed(encoder):
    """Biases start at zero, where a fault in their handling would not show."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for name, parameter in encoder.named_parameters():
            if "bias" in name or "norm" in name:
                parameter += 0.3 * torch.randn(parameter.shape, generator=generator)
    return encoder


def trainer_for(graph, settings=None, device=CPU, workers=None):
    space = workspace(graph, settings, device, workers)
    return new_trainer(space, perturbed(new_encoder(space)))


def losses(trainer, steps):
    for _ in range(steps):
        trainer.advance()
    trainer.read_losses()
    return torch.tensor(trainer.losses)


def write_csv(path, rows, fmt="%d"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with gzip.open(path, "wt") as file:
        np.savetxt(file, rows, fmt=fmt, delimiter=",")


def write_ogb(root, edges, x, name="ogbn_arxiv", split="time"):
    """A graph in OGB's text layout. Node i has class i mod 2, and is in part i mod 3 of the split."""
    folder = root / name
    nodes = np.arange(len(x))
    write_csv(folder / "raw/edge.csv.gz", edges)
    write_csv(folder / "raw/node-feat.csv.gz", x, "%.9g")
    write_csv(folder / "raw/node-label.csv.gz", nodes % 2)
    write_csv(folder / "raw/num-node-list.csv.gz", [len(x)])
    write_csv(folder / "raw/num-edge-list.csv.gz", [len(edges)])
    for number, part in enumerate(("train", "valid", "test")):
        write_csv(folder / "split" / split / f"{part}.csv.gz", nodes[number::3])
    return folder


def planned(stage, shape, settings, resources):
    return stage(RunFolder(".")).cost(Sizes(shape, settings, resources, WorkerGroup())).usage


def skip_charts(replace_attribute):
    """They take longer than a small run. tests/report draws them."""
    from scalegcl.report import charts

    for name in ("loss", "accuracy_by_degree", "tail_and_head", "precision_recall"):
        replace_attribute(charts, name, lambda _: "")


def write_shop(folder, users=90, items=60, rows=900, seed=0):
    """Synthetic tables of two types with the same ids, weights and times. A user mostly buys its own group's items."""
    rng = np.random.default_rng(seed)
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    user = np.concatenate([np.arange(users), rng.integers(users, size=rows - users)])
    item = rng.integers(items // 3, size=rows) * 3 + np.where(rng.random(rows) < 0.9, user, user + 1) % 3
    bought = zip(user, item, rng.integers(1, 6, rows), 1_700_000_000 + rng.permutation(rows) * 3600, strict=True)
    lines = {
        "orders.csv": ["user,item,weight,time", *(",".join(map(str, row)) for row in bought)],
        "users.csv": ["id,age,country,label", *(f"{i},{20 + i % 37},{'ABCD'[i % 4]},g{i % 3}" for i in range(users))],
        "items.csv": ["id,title", *(f"{i},{['red', 'blue'][i % 2]} thing w{i % 7} n{i}" for i in range(items))],
    }
    for name, content in lines.items():
        (folder / name).write_text("\n".join(content) + "\n")
    (folder / "shop.toml").write_text(
        '[[edges]]\nfile = "orders.csv"\nsource_type = "user"\ntarget_type = "item"\n'
        '[[nodes]]\nfile = "users.csv"\ntype = "user"\n[[nodes]]\nfile = "items.csv"\ntype = "item"\n'
    )
    return folder / "shop.toml"


def blocks_of_page(name):
    """A page of the manual as (language, text), up to any later section that is named after a #."""
    page, _, stop = name.partition("#")
    text = (Path(__file__).parents[1] / "docs" / page).read_text()
    return re.findall(r"(?s)```(\w+)\n(.*?)```", text.partition(f"## {stop}\n")[0] if stop else text)
