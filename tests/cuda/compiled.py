"""Compiles kernels with NVRTC, which needs no driver, and reads what the compiler reports.

`python -m tests.cuda.compiled 'count_across<Int8, Window>' out.cubin` saves one for nvdisasm.
"""

import importlib
import pkgutil
import re
import sys
from pathlib import Path
from typing import NamedTuple

from tests.cuda.needs import need_nvrtc

ARCHITECTURES = (75, 80, 90, 100, 120)
# The first two are what CuPy adds. A hit in NVRTC's cache would leave out the report.
_OPTIONS = ("-ftz=true", "--device-as-default-execution-space", "--ptxas-options=-v")


class Compiled(NamedTuple):
    registers: int
    local_bytes: int  # stack and spills
    most_threads: int
    parameters: list  # PTX types, such as "u64"
    ptx: str
    cubin: bytes  # of everything compiled with it


def declared_kernels():
    """Every `Kernel` at the top level of a module of the engine. It needs CuPy, real or emulated."""
    package = importlib.import_module("gpumi._engines.cuda")
    kernel_type = importlib.import_module("gpumi._engines.cuda.kernel").Kernel
    modules = [
        importlib.import_module(each.name) for each in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    ]
    found = {
        value.name: value for module in modules for value in vars(module).values() if isinstance(value, kernel_type)
    }
    return list(found.values())


def compile_kernels(code, expressions, architecture):
    nvrtc = need_nvrtc()
    from gpumi._engines.cuda.kernel import OPTIONS

    uncached = ["--no-cache"] if nvrtc.getVersion() >= (12, 9) else []
    program = nvrtc.createProgram(code, "kernels.cu", [], [])
    try:
        for expression in expressions:
            nvrtc.addNameExpression(program, expression)
        try:
            nvrtc.compileProgram(program, [f"-arch=sm_{architecture}", *OPTIONS, *_OPTIONS, *uncached])
        except nvrtc.NVRTCError:
            raise RuntimeError(nvrtc.getProgramLog(program)) from None
        log, ptx = nvrtc.getProgramLog(program), nvrtc.getPTX(program).decode()
        cubin = nvrtc.getCUBIN(program) + b"\0"  # CuPy drops the last byte
        symbols = {expression: nvrtc.getLoweredName(program, expression) for expression in expressions}
    finally:
        nvrtc.destroyProgram(program)
    if "warning" in log:
        raise RuntimeError(log)
    return {expression: _read(symbol, log, ptx, cubin) for expression, symbol in symbols.items()}


def faults(name, kernel):
    """What is wrong with a compiled kernel, as far as the compiler's output shows."""
    found = []
    if kernel.local_bytes:
        found.append("uses local memory")
    if kernel.registers * kernel.most_threads > 65_536:
        found.append("has too many registers for its largest block")
    # Blocks take turns in the emulator, so no sanitizer would see two of them race for a total.
    if name.startswith("count_") and "st.global" in kernel.ptx:
        found.append("adds to its totals without an atomic")
    return found


def _read(symbol, log, ptx, cubin):
    report = log.split(f"entry function '{symbol}'")[1].split("Compiling entry")[0]
    body = ptx.split(f".entry {symbol}(")[1].split(".entry")[0]
    bound = re.search(r"\.maxntid (\d+)", body)
    return Compiled(
        registers=int(re.search(r"Used (\d+) registers", report)[1]),
        local_bytes=sum(map(int, re.findall(r"(\d+) bytes (?:stack|spill)", report))),
        most_threads=int(bound[1]) if bound else 1024,
        parameters=re.findall(r"\.param \.(\w+)", body.partition(")")[0]),
        ptx=body,
        cubin=cubin,
    )


if __name__ == "__main__":
    from gpumi._engines.cuda.kernel import source

    variant, path = sys.argv[1:]
    file = next(kernel.file for kernel in declared_kernels() if variant in kernel.variants)
    built = compile_kernels(source(file), [variant], 90)[variant]
    Path(path).write_bytes(built.cubin)
    print(f"{built.registers} registers, {built.local_bytes} bytes of local memory")
