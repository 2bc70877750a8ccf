"""A compiled kernel as bytes that can be stored, and those bytes as a function that Python can call.

Numba's own stored form holds a kernel's LLVM code too, and loading it sets the whole compiler up, which takes longer
than a small job does. This form is only the object file, and needs nothing but LLVM's linker.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numba._dynfunc as dynfunc
import numba.core.runtime._nrt_python as runtime
from numba import config
from numba.core.environment import Environment


class MachineCode(NamedTuple):
    """One kernel, compiled for one signature. It includes every function that the kernel calls."""

    object_file: bytes
    entry_symbol: str  # of the function that takes Python's arguments
    environment_symbol: str  # of the pointer through which that function finds `constants`
    constants: list[object]  # Python objects, such as the dtype of an array that is returned


def extract_machine_code(compiled: Any) -> MachineCode | None:
    """Return the code of Numba's `CompileResult`, or None if it holds addresses that only this process has."""
    if compiled.library.has_dynamic_globals:
        return None
    return MachineCode(
        compiled.library._get_compiled_object(),
        compiled.fndesc.llvm_cpython_wrapper_name,
        compiled.fndesc.env_name,
        list(compiled.environment.consts),
    )


def link_machine_code(code: MachineCode, function: Callable[..., object]) -> Callable[..., object]:
    """Load the code that was compiled from `function`, and return its entry point."""
    _declare_runtime()
    # Symbols are unique only within the process that compiled them, so each kernel gets a linker of its own.
    machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
    use_lmm = vars(config)["USE_LLVMLITE_MEMORY_MANAGER"]
    linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine, use_lmm=use_lmm)
    linker.add_object_file(llvm.ObjectFileRef.from_data(code.object_file))
    linker.finalize_object()

    environment = Environment(function.__globals__)
    environment.consts[:] = code.constants
    ctypes.c_void_p.from_address(linker.get_global_value_address(code.environment_symbol)).value = id(environment)
    address = linker.get_function_address(code.entry_symbol)
    module = sys.modules[function.__module__]
    return dynfunc.make_function(module, function.__name__, "", address, environment, (linker,))


@cache
def _declare_runtime() -> None:
    """Tell the linker where the functions are that allocate arrays, under the names that Numba's code calls."""
    for name, address in runtime.c_helpers.items():
        llvm.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)
