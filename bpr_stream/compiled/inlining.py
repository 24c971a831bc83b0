"""Compiles a `step` only as far as LLVM's code, which each kernel that calls it then optimises as its own.

Left to itself, numba also optimises every step and makes machine code of it, with all the steps below it. That code
is never run, and takes a third of the time that compiling does.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class StepCompiler(Compiler):
    """numba's compiler, without the work that a kernel does again when it takes the step in."""

    def __init__(self, typing_context: Any, target_context: Any, library: Any, *others: Any) -> None:
        super().__init__(typing_context, target_context, _LinkedOnly(target_context.codegen(), "step"), *others)


class _LinkedOnly(JITCodeLibrary):
    """It is never loaded, so it has no addresses."""

    @property
    def codegen(self) -> Any:
        return self

    def set_env(self, name: str, environment: Any) -> None:
        """numba calls this on `codegen`, to write to an address."""

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
