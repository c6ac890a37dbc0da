"""Compile every launch that `gpu` makes for a real card, with no card at hand. Prints each kernel's name."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from scalegcl.kernels import gpu, triton_code
from scalegcl.kernels.keys import EdgeDrop, Key
from scalegcl.kernels.topology import Activation, Affine, Block, Topology

HOPPER, SHARED_BYTES = GPUTarget("cuda", 90, 32), 99 * 1024  # the least shared memory of any card with bfloat16


def compile_instead(kernel):
    def run(*args, grid, warmup, num_warps=4, **named):
        values = dict(zip(kernel.arg_names, args, strict=False)) | named
        fixed = {
            each.name: values[each.name] for each in kernel.params if each.is_constexpr or values[each.name] is None
        }
        signature = {name: "constexpr" if name in fixed else mangle_type(values[name]) for name in kernel.arg_names}
        aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(signature.values()) if kind[0] == "*"}
        compiled = triton.compile(ASTSource(kernel, signature, fixed, aligned), HOPPER, {"num_warps": num_warps})
        assert compiled.asm["cubin"] and compiled.metadata.shared <= SHARED_BYTES, compiled.metadata.shared
        print(kernel.__name__)

    kernel.run = run


for name in ("permute", "sample", "aggregate", "spread", "fused_forward", "fused_backward", "sum_windows", "propagate"):
    compile_instead(getattr(triton_code, name))

key, nodes, slope, bias = Key.of(0).child("a"), torch.zeros(2, dtype=torch.int32), torch.ones(1), torch.ones(256)
block, hidden = Block(torch.ones(2, 13)), torch.ones(26, 256).bfloat16()
gpu.permute(nodes, 100, key)
for weighting, drop in (("gcn", EdgeDrop(key, 0.2, flipped=True)), ("mean", None)):
    topology = Topology.of(torch.tensor([0, 5000, 5000]), torch.zeros(5000, dtype=torch.int32), weighting)
    index, weight = gpu.sample(topology, nodes, 12, key, drop)
    x = torch.ones(2, 256, dtype=torch.float32 if drop else torch.float16)
    gpu.propagate(topology, x, drop, x)
for inputs in (100, 128):
    affine = Affine(torch.ones(inputs), torch.ones(inputs), torch.ones(2) if inputs == 100 else None)
    summed = gpu.gather_features(torch.ones(2, inputs).half(), index, weight, affine, torch.bfloat16)
    layer = summed, torch.ones(inputs, 256).bfloat16(), bias, slope, block
    gpu.fused_backward(gpu.fused_forward(*layer), *layer)
for leak in (Activation(bias, slope), None):
    gpu.spread(gpu.aggregate(hidden, block, leak), hidden, block, leak, hidden)
