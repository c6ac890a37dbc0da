"""Our training epoch beside PyG's, DGL's and plain torch's, and our hop of Â beside torch's CSR product.

The model is the benchmark model: a GCN without skips, a projector of one layer, and no augmentation.
"""

import argparse
import json
import os
import subprocess
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import baselines
import dgl_epoch as dgl
import torch
from common import PeakMemory, save, timed
from generated import GeneratedGraph

from scalegcl import config
from scalegcl.base import progress
from scalegcl.cli.printing import table
from scalegcl.commands.compare import variants
from scalegcl.kernels.keys import Key
from scalegcl.kernels.topology import Topology
from scalegcl.machine.allocator import release_memory, reusing_memory
from scalegcl.machine.resources import Resources
from scalegcl.machine.workers import WorkerGroup
from scalegcl.modelling.trainers import new_encoder, new_trainer
from scalegcl.modelling.workspace import Workspace
from scalegcl.planning.stored import feature_bytes, graph_bytes
from scalegcl.planning.training import plan_training
from scalegcl.sources import prepare
from scalegcl.storage.cache import cache_root
from scalegcl.storage.location import Location
from scalegcl.vectors.model import Model

WARM_STEPS = 4
BASELINES = {"library": baselines.Library, "stock": baselines.Stock, "stock-loader": baselines.StockWithLoader}


def overrides_of(options: argparse.Namespace, method: str) -> config.Tree:
    model = {
        "recipe": "paper",
        "encoder": {"layers": 3, "width": options.width, "skip": False, "layer_norm": False},
        "sampler.full_batch": False,
    }
    own = {}
    if method == "ggd":
        own = {"ggd": {"projector_layers": 1, "feature_drop": 0.0, "contrast": 0}}
    asked = config.gather(None, options.set, checked=False, device=options.device, epochs=1)
    (given,) = variants([method], asked, []).values()
    # A generated graph has no communities to find, and DGL takes its seeds in random order.
    shuffled = {}
    if options.generate or "dgl" in options.baselines:
        shuffled = {"sampler.run_length": 1}
    return config.merge({} if options.recipe else model | own, shuffled, given)


def workspaces(options: argparse.Namespace) -> dict[str, Workspace]:
    """One for each method, all on one graph."""
    overrides = {method: overrides_of(options, method) for method in options.methods.split(",")}
    resources = Resources.of(config.resources_of(next(iter(overrides.values()))))
    graph: Any
    if options.generate:
        graph = GeneratedGraph(options.source, resources.device)
    else:
        graph = prepare.load(prepare.find(options.source, options.data_root), resources)
    settings = {method: config.resolve(own, graph.shape) for method, own in overrides.items()}
    if options.generate and any(plan_training(graph.shape, own, resources).graph != "gpu" for own in settings.values()):
        graph.leave(resources.device)
    scratch = Location(cache_root() / "scratch")
    return {method: Workspace(graph, own, resources, WorkerGroup(), scratch) for method, own in settings.items()}


def epoch(
    space: Workspace, start: Callable[[], Callable[[], object]], most_steps: int, reuse: bool = True
) -> dict[str, Any]:
    """Warm up on one model, then time a fresh one from its first step. `start` gives a function that takes a step."""
    whole = space.settings.steps_per_epoch(space.graph.num_nodes)
    device = space.resources.device
    steps = min(whole, most_steps or whole)
    warm_up = timed(start(), WARM_STEPS)
    release_memory()
    device.release()
    device.reset_peak()
    with reusing_memory() if reuse else nullcontext(), PeakMemory() as memory:
        seconds = timed(start(), steps)
    return {
        "warm_up_seconds": warm_up,
        "steps_timed": steps,
        "steps": whole,
        "epoch_seconds": seconds * whole / steps,
        "ram_peak_bytes": memory.peak,
        "gpu_peak_bytes": device.peak(),
        "graph_and_feature_bytes": graph_bytes(space.graph.shape) + feature_bytes(space.graph.shape),
    }


def inference(space: Workspace) -> dict[str, Any]:
    """Exact encoding and the hops, from a graph on the host, without the export."""
    device = space.resources.device
    encoder = new_encoder(space)
    if isinstance(space.graph, GeneratedGraph):
        space.graph.leave(device)
    release_memory()
    device.release()
    device.reset_peak()
    with space.engine("benchmark") as engine:
        seconds = timed(partial(Model(encoder, None).vectors, engine, space.graph, None, space.settings.embed))
    return {"seconds": seconds, "gpu_peak_bytes": device.peak(), "layout": str(engine.layout)}


def refresh_cost(space: Workspace) -> dict[str, float]:
    """One of GRADE's refreshes, after another that compiles its kernels."""
    method = new_trainer(space, new_encoder(space)).method
    method.refresh(Key.of(0))
    method.topologies = []
    release_memory()
    with PeakMemory() as memory:
        seconds = timed(partial(method.refresh, Key.of(1)))
    return {"seconds": seconds, "ram_peak_bytes": memory.peak}


def start_ours(space: Workspace) -> Callable[[], object]:
    return new_trainer(space, new_encoder(space)).advance


def start_baseline(space: Workspace, name: str) -> Callable[[], object]:
    loader = new_trainer(space, new_encoder(space)).loader
    settings = space.settings
    device = space.resources.device
    model = BASELINES[name](loader, [space.graph.shape.features, *settings.encoder.widths], settings.fan_outs)
    return model.to(device.place).steps(half=name == "library" and device.is_gpu).__next__


def dgl_epoch(space: Workspace, loader: str, python: str, most_steps: int) -> dict[str, Any]:
    """On the CPU, with as many threads as we have."""
    settings = space.settings
    whole = settings.steps_per_epoch(space.graph.num_nodes)
    steps = min(whole, most_steps or whole)
    command = [python, Path(__file__).with_name("dgl_epoch.py"), space.graph.folder, loader, "--steps", steps]
    command += ["--widths", *settings.encoder.widths, "--fan-outs", *settings.fan_outs]
    command += ["--batch-size", settings.sampler.batch_size]
    environment = os.environ | {"OMP_NUM_THREADS": str(space.resources.threads), "DGLBACKEND": "pytorch"}
    printed = subprocess.check_output(list(map(str, command)), env=environment, text=True)
    times = json.loads(printed.splitlines()[-1])
    return {
        "warm_up_seconds": times["warm_up_seconds"],
        "steps_timed": steps,
        "steps": whole,
        "epoch_seconds": times["seconds"] * whole / steps,
    }


def torch_csr(topology: Topology, dtype: torch.dtype) -> torch.Tensor:
    """Â with 32-bit indices, which torch multiplies fastest."""
    nodes = torch.arange(topology.num_nodes, device=topology.device)
    keys = torch.cat([topology.edge_rows() << 32 | topology.indices, nodes << 32 | nodes]).sort().values
    values = (topology.left[keys >> 32] * topology.left[keys.int()]).to(dtype)
    indptr = topology.indptr + torch.arange(topology.num_nodes + 1, device=topology.device)
    with warnings.catch_warnings(action="ignore"):
        return torch.sparse_csr_tensor(indptr.int(), keys.int(), values, (topology.num_nodes,) * 2)


def hops(space: Workspace, columns: int, beside_torch: bool) -> dict[str, Any]:
    device = space.resources.device
    topology = space.graph.adjacency.moved(device.put).normalised()
    if device.is_gpu:
        dtype = torch.float16
    else:
        dtype = torch.float32
    x = torch.randn(topology.num_nodes, columns, device=device.place, dtype=dtype)
    products = {"ours": partial(device.kernels.propagate, topology, x, None, torch.empty_like(x))}
    if beside_torch and space.graph.shape.edges + topology.num_nodes < 2**31:
        products["torch"] = partial(torch.mm, torch_csr(topology, dtype), x)
    results = {
        name: {"warm_up_seconds": timed(work), "seconds": timed(work, 10) / 10} for name, work in products.items()
    }
    if "torch" in products:
        torch.testing.assert_close(products["ours"]()[:1000], products["torch"]()[:1000], atol=2e-2, rtol=2e-2)
    return {"columns": columns, "dtype": str(dtype), "products": results}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--data-root")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--methods", default="ggd", help="ours to time; ratios are to the first")
    parser.add_argument("--baselines", default="library,stock", help=f"any of {', '.join([*BASELINES, *dgl.LOADERS])}")
    parser.add_argument("--dgl-python", default="python", help="an interpreter that has DGL")
    parser.add_argument("--baseline-steps", type=int, default=20, help="steps to time of each; 0 is an epoch")
    parser.add_argument("--steps", type=int, default=0, help="steps to time of ours; 0 is an epoch")
    parser.add_argument("--hop-columns", type=int, default=256, help="0 skips the hop")
    parser.add_argument("--own-hop-only", action="store_true", help="leave torch's product out")
    parser.add_argument("--generate", action="store_true", help="make a synthetic graph on the device, and store none")
    parser.add_argument("--embed", action="store_true", help="time inference too")
    parser.add_argument("--recipe", action="store_true", help="time the shipped recipe, not the benchmark model")
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("results/speed.json"))
    options = parser.parse_args()
    progress.muted = True
    spaces = workspaces(options)
    with next(iter(spaces.values())).resources.in_use():
        measure(options, spaces)


def print_epochs(epochs: dict[str, Any]) -> None:
    ours = next(iter(epochs.values()))["epoch_seconds"]
    rows = []
    for name, row in epochs.items():
        seconds = row["epoch_seconds"]
        timed_steps = f"{row['steps_timed']}/{row['steps']}"
        rows.append([name, f"{seconds:.2f}", f"{seconds / ours:.2f}", timed_steps, f"{row['warm_up_seconds']:.2f}"])
    table(["Epoch", "seconds", "× ours", "steps timed", "warm-up seconds"], rows)


def print_hop(hop: dict[str, Any]) -> None:
    ours = hop["products"]["ours"]["seconds"]
    rows = [
        [name, f"{1e3 * row['seconds']:.1f}", f"{row['seconds'] / ours:.2f}", f"{row['warm_up_seconds']:.2f}"]
        for name, row in hop["products"].items()
    ]
    table([f"Hop, {hop['columns']} columns of {hop['dtype']}", "ms", "× ours", "warm-up seconds"], rows)


def timed_epochs(options: argparse.Namespace, spaces: dict[str, Workspace]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Ours first."""
    for method, space in spaces.items():
        yield method, epoch(space, partial(start_ours, space), options.steps)
    space = next(iter(spaces.values()))
    for name in filter(None, options.baselines.split(",")):
        if name in dgl.LOADERS:
            yield name, dgl_epoch(space, name, options.dgl_python, options.baseline_steps)
            continue
        start = partial(start_baseline, space, name)
        try:
            yield name, epoch(space, start, options.baseline_steps, reuse=False)
        except torch.OutOfMemoryError:
            print(f"{name} ran out of memory")
        if name == "library" and not space.resources.device.is_gpu:
            # Part of our lead is how our loop sets the allocator. This row shows how much.
            yield "library, with our allocator setting", epoch(space, start, options.baseline_steps)


def measure(options: argparse.Namespace, spaces: dict[str, Workspace]) -> None:
    """Each figure is saved at once, so that a later failure loses none."""
    space = next(iter(spaces.values()))
    results: dict[str, Any] = {"graph": space.graph.name, "settings": space.settings.model_dump(), "epochs": {}}
    encoder = space.settings.encoder
    print(f"{space.graph.name}, {encoder.layers} × {encoder.width}, {space.resources.device}")
    for name, row in timed_epochs(options, spaces):
        results["epochs"][name] = row
        print(f"An epoch of {name} takes {row['epoch_seconds']:.2f} s")
        save(options.out, results)
    print_epochs(results["epochs"])
    if "grade" in spaces:
        results["refresh"] = refresh_cost(spaces["grade"])
        print(f"One refresh of GRADE takes {results['refresh']['seconds']:.2f} s. Its epoch includes its refreshes.")
        save(options.out, results)
    if options.hop_columns:
        results["hop"] = hops(space, options.hop_columns, not options.own_hop_only)
        print_hop(results["hop"])
        save(options.out, results)
    if options.embed:
        results["inference"] = inference(space)
        print(f"Inference takes {results['inference']['seconds']:.1f} s, with {results['inference']['layout']}")
        save(options.out, results)


if __name__ == "__main__":
    main()
