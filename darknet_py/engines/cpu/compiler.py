"""Machine code for kernels, made by LLVM for this processor and kept in the cache folder."""

import hashlib
import inspect
import logging
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cache
from typing import Any

from llvmlite import binding as llvm

from darknet_py.engines.cpu.code import Code, Int
from darknet_py.engines.cpu.processor import Processor
from darknet_py.support.errors import DarknetError
from darknet_py.support.files import cache_folder
from darknet_py.support.writing import replacing

_DIGEST_BYTES = 32
_MOST_CACHED = 2000
_lock = threading.Lock()


class Kernel(ABC):
    """Subclasses are frozen dataclasses: fields are fixed in the machine code, and `emit`'s parameters vary by task."""

    @abstractmethod
    def emit(self, *code_and_arguments: Any, **unused: Any) -> None:
        """Write the body. After `code`, each parameter is annotated as an `Int` or a kind of `Pointer`."""


@cache
def parameters(kind: type[Kernel]) -> dict[str, Any]:
    return {name: p.annotation for name, p in list(inspect.signature(kind.emit).parameters.items())[2:]}


def address_of(kernel: Kernel, processor: Processor) -> int:
    with _lock:
        return int(_load(kernel, processor).get_function_address("kernel"))


def source_of(kernel: Kernel, processor: Processor) -> str:
    code = Code(processor)
    kinds = parameters(type(kernel)).values()
    kernel.emit(
        code, *(code.arguments[n] if kind is Int else kind.at(code.arguments[n]) for n, kind in enumerate(kinds))
    )
    return code.text()


def compile_for(processor: Processor, source: str) -> bytes:
    machine, module = optimised(processor, source)
    return bytes(machine.emit_object(module))


def optimised(processor: Processor, source: str) -> tuple[Any, Any]:
    """LLVM's target machine, and the module that is ready for it."""
    machine, module = _machine(processor), llvm.parse_assembly(source)
    module.triple, module.data_layout = processor.triple, str(machine.target_data)
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)
    # The kernels are as wide and as unrolled as they should be.
    tuning.loop_unrolling = tuning.loop_vectorization = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return machine, module


@cache
def _load(kernel: Kernel, processor: Processor) -> Any:
    """The returned engine owns the machine code, and lives as long as the process."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(processor))
    engine.add_object_file(llvm.ObjectFileRef.from_data(_object_code(processor, source_of(kernel, processor))))
    engine.finalize_object()
    return engine


def _object_code(processor: Processor, source: str) -> bytes:
    key = hashlib.sha256(f"{processor}{llvm.llvm_version_info}{source}".encode()).hexdigest()
    path = cache_folder() / "kernels" / f"{key[:32]}.o"
    with suppress(OSError):
        content = path.read_bytes()
        if content[:_DIGEST_BYTES] == hashlib.sha256(content[_DIGEST_BYTES:]).digest():
            return content[_DIGEST_BYTES:]
    _announce()
    compiled = compile_for(processor, source)
    with suppress(DarknetError, OSError):  # Without a cache, the next process only has to compile again.
        with replacing(path) as scratch:
            scratch.write_bytes(hashlib.sha256(compiled).digest() + compiled)
        if len(entries := list(path.parent.iterdir())) > _MOST_CACHED:
            min(entries, key=lambda entry: entry.stat().st_mtime).unlink()
    return compiled


@cache
def _announce() -> None:
    logging.getLogger("darknet_py").warning("Compiling kernels for this processor. It takes a few seconds, once.")


def _machine(processor: Processor) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(processor.triple)
    # Without this, LLVM splits `vpdpwssd` in two on Intel's processors, which halves its throughput.
    features = f"{processor.features},+fast-dpwssd" if processor.has_vnni else processor.features
    return target.create_target_machine(processor.name, features, opt=2, jit=True)
