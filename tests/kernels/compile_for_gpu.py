"""Compile the launches that `gpu` makes for real GPUs, with no GPU at hand, and print what each needs as JSON.

Usage: TRITON_INTERPRET=0 python -m tests.kernels.compile_for_gpu 75 80 90
"""

import json
import re
import subprocess
import sys
import tempfile
from dataclasses import replace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from scalegcl.graph.adjacency import Adjacency
from scalegcl.kernels import gpu
from scalegcl.kernels.keys import EdgeDrop, Key
from scalegcl.kernels.topology import Activation, Affine, Block
from tests.kernels.launched import KERNELS

HOPPER = 90


def needs(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    return {"registers": registers, "spilled": stack, "shared": compiled.metadata.shared}


def compiler(kernel, architecture, reports):
    def run(*args, grid, warmup, num_warps=4, **named):
        values = dict(zip(kernel.arg_names, args, strict=False)) | named
        fixed = {
            each.name: values[each.name] for each in kernel.params if each.is_constexpr or values[each.name] is None
        }
        signature = {name: "constexpr" if name in fixed else mangle_type(values[name]) for name in kernel.arg_names}
        aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(signature.values()) if kind[0] == "*"}
        source = ASTSource(kernel, signature, fixed, aligned)
        target = GPUTarget("cuda", architecture, 32)
        sizes = {name: fixed[name] for name in ("INPUTS", "WIDTH", "K") if name in fixed}
        report = {"kernel": kernel.__name__, "architecture": architecture, "sizes": sizes}
        reports.append(report | needs(triton.compile(source, target, {"num_warps": num_warps})))

    return run


def launch_all(dtype, inputs, width, dropping):
    key = Key.of(0).child("a")
    nodes = torch.zeros(2, dtype=torch.int32)
    slope = torch.ones(1)
    bias = torch.ones(width)
    if dropping:
        drop = EdgeDrop(key, 0.2, flipped=True)
        weighting = "gcn"
    else:
        drop = None
        weighting = "mean"
    edges = Adjacency(torch.tensor([0, 5000, 5000]), torch.zeros(5000, dtype=torch.int32))
    topology, weighted = (each.normalised(weighting) for each in (edges, replace(edges, weights=torch.ones(5000))))
    gpu.permute(nodes, 100, key)
    gpu.mask(bias, 0.2, key)
    gpu.walk(topology.indptr, topology.indices, nodes, 3, key)
    index, weight = gpu.sample(topology, nodes, 12, key, drop)
    x = torch.ones(2, 256, dtype=torch.float32 if dropping else torch.float16)
    gpu.propagate(topology, x, drop, x)
    if width == 1024:  # Once is enough for the variants with weights.
        gpu.sample(weighted, nodes, 12, key, drop)
        gpu.propagate(weighted, x, drop, x)

    affine = Affine(torch.ones(inputs), torch.ones(inputs), torch.ones(2) if dropping else None)
    summed = gpu.gather_features(torch.ones(2, inputs).half(), index, weight, affine, dtype)
    block = Block(torch.ones(2, 13))
    hidden = torch.ones(26, width, dtype=dtype)
    activation = None
    if dropping:
        activation = Activation(bias, slope)
    gpu.spread(gpu.aggregate(hidden, block, activation), hidden, block, activation, hidden)
    # Older GPUs do not fuse, but the kernels must compile.
    if dtype == torch.float32:
        half = torch.float16
    else:
        half = dtype
    layer = summed.to(half), torch.ones(inputs, width, dtype=half), bias, slope, block
    gpu.fused_backward(gpu.fused_forward(*layer), *layer)


def main(architectures):
    reports = []
    for architecture in architectures:
        for kernel in KERNELS:
            kernel.run = compiler(kernel, architecture, reports)
        if architecture >= 80:
            dtype = torch.bfloat16
        else:
            dtype = torch.float32
        # papers100M's sizes. A GPU that never fuses would take a minute to compile that for as many features.
        launch_all(dtype, 128 if architecture >= 80 else 16, 256, dropping=True)
        if architecture == HOPPER:
            launch_all(dtype, 100, 1024, dropping=False)  # products'
    print(json.dumps([report for number, report in enumerate(reports) if report not in reports[:number]]))


if __name__ == "__main__":
    main(map(int, sys.argv[1:]))
