"""Every Triton kernel that `gpu` launches."""

from scalegcl.kernels import triton_draws, triton_sums

KERNELS = [
    value
    for module in (triton_draws, triton_sums)
    for value in vars(module).values()
    if hasattr(value, "arg_names") and value.fn.__annotations__["return"] is None
]
