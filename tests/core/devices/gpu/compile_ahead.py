"""Compile every Triton kernel, with the arguments that the engine passes, for GPUs that need not be here."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from somatlas._core.devices.gpu.fused import FusedKernels, make_launchers
from somatlas._core.devices.protocol import Block, Pass
from somatlas.grid import Grid
from somatlas.schedules import NEIGHBORHOODS


def compiled_kernels(capability, n_features, dtype, gaps):
    compiled = []

    def compile_instead(function, *args, grid, warmup, **named):
        options = {name: named.pop(name) for name in ("num_warps", "num_stages") if name in named}
        given = dict(zip(function.arg_names, args, strict=False))
        constants = named | {name: None for name, value in given.items() if value is None}
        signature = {
            name: "constexpr" if name in constants else mangle_type(given[name]) for name in function.arg_names
        }
        aligned = {(place,): [["tt.divisibility", 16]] for place, value in enumerate(args) if torch.is_tensor(value)}
        source = ASTSource(function, signature, constants, aligned)
        compiled.append(triton.compile(source, GPUTarget("cuda", capability, 32), options))

    table = torch.ones(4, n_features).double()
    make_launchers.cache_clear()
    JITFunction.run = compile_instead
    kernels, rows = FusedKernels(table, table, gaps, False), torch.ones(6, n_features, dtype=dtype)
    sums = kernels.add(Block(rows, torch.ones(6).double() if gaps else None), rows, rows, None)
    kernels.update(rows, sums, Pass(Grid((2, 3)), NEIGHBORHOODS["gaussian"], 1.0))
    kernels.summarize(Block(rows, None), torch.float64)
    kernels.measure_sq_offsets(rows, kernels.table)
    if gaps:
        kernels.nearest(rows, rows, 2)
    return compiled


if __name__ == "__main__":
    for capability, instruction, shared_kb in [(80, "mma.sync", 99), (90, "wgmma", 227)]:
        for case in [(60, torch.float32, False), (100, torch.float64, True)]:
            kernels = compiled_kernels(capability, *case)
            assert all(kernel.asm["cubin"] for kernel in kernels)
            assert all(instruction in kernel.asm["ptx"] for kernel in kernels if kernel.name == "scan")
            assert max(kernel.metadata.shared for kernel in kernels) <= 1024 * shared_kb  # the least of the family
            print(capability, *sorted({kernel.name for kernel in kernels}))
