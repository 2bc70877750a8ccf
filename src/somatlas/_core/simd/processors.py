"""The processors that kernels are compiled for.

A kernel that is compiled on first use is made for the machine's own processor. Those that come with the package are
made for a whole family, so that a wheel or a container image still has them on another machine.
"""

from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm
from numba import config
from numba.core.codegen import get_host_cpu_features


class Processor(NamedTuple):
    """A compiler's target, as NUMBA_CPU_NAME and NUMBA_CPU_FEATURES would give it."""

    name: str
    features: str

    def has(self, features: str) -> bool:
        return set(features.split(",")) <= set(self.features.split(","))

    @property
    def has_avx512(self) -> bool:
        return self.has("+avx512f")


AVX2 = Processor("x86-64-v3", "+avx,+avx2,+fma")
AVX512 = Processor("x86-64-v4", f"{AVX2.features},+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl,+avx512vnni")
# Both names turn these on too. Every such processor has them, but a virtual machine may hide one.
_IMPLIED = ("bmi", "bmi2", "f16c", "lzcnt", "movbe", "popcnt")


@cache
def this_processor() -> Processor:
    """Return the processor that Numba compiles for: the machine's own, unless the user names another."""
    name, features = (vars(config)[setting] for setting in ("CPU_NAME", "CPU_FEATURES"))
    return Processor(
        llvm.get_host_cpu_name() if name is None else name,
        get_host_cpu_features() if features is None else features,
    )


def find_family(processor: Processor) -> Processor:
    """Return the family whose kernels `processor` uses. One that belongs to none is its own.

    Python lays some arrays out for the width of the vectors, so a processor never takes code for narrower ones.
    """
    family = AVX512 if processor.has_avx512 else AVX2
    is_member = processor.has(family.features) and not any(processor.has(f"-{name}") for name in _IMPLIED)
    return family if is_member else processor
