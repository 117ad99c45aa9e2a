"""What NVRTC makes of every kernel, and whether the stand-in for CuPy is true to the real one. No GPU is needed."""

import ast
import functools
import inspect
import re
from pathlib import Path

import pytest

import gpumi
from tests.cuda import compiled
from tests.cuda.emulator import kernels, namespace
from tests.cuda.needs import IS_THOROUGH, need_compiler, need_cupy, need_nvrtc

PACKAGE = Path(gpumi.__file__).parent
FILES = sorted(path.name for path in (PACKAGE / "_engines/cuda").glob("*.cu"))
_FEW_VARIANTS = 8  # more take the architectures in turns


def source(file):
    need_nvrtc()
    from gpumi._engines.cuda.kernel import source

    return source(file)


def kernels_of(file):
    need_nvrtc()
    return [kernel for kernel in compiled.declared_kernels() if kernel.file == file]


@functools.cache
def built_for(file, architecture):
    turn, n_turns = compiled.ARCHITECTURES.index(architecture), len(compiled.ARCHITECTURES)
    variants = [
        variant
        for kernel in kernels_of(file)
        for place, variant in enumerate(kernel.variants)
        if IS_THOROUGH or len(kernel.variants) <= _FEW_VARIANTS or place % n_turns == turn
    ]
    return compiled.compile_kernels(source(file), variants, architecture)


@pytest.mark.parametrize("file", FILES)
def test_every_kernel_is_declared(file):
    defined = re.findall(r"__global__ void (?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", source(file))
    assert len(defined) == source(file).count("__global__") > 0
    assert sorted(defined) == sorted(kernel.name for kernel in kernels_of(file))


@pytest.mark.parametrize("architecture", compiled.ARCHITECTURES)
@pytest.mark.parametrize("file", FILES)
def test_every_variant_compiles_without_faults(file, architecture):
    built = built_for(file, architecture)
    assert not {name: faults for name, kernel in built.items() if (faults := compiled.faults(name, kernel))}
    for name, kernel in built.items():
        if name.startswith(("count_across", "count_along", "count_packed")):
            assert re.search(r"ld\.global\.nc\.v4\.[ub]32", kernel.ptx), f"{name} has no 16-byte load"
            assert not re.search(r"shared\.add\.u64|setp\.\w+\.ftz", kernel.ptx), name
        if name.startswith("count_grouped") and "Float64, Window" not in name:
            adds = r"ld\.global\.nc\.v2\.[ub]64" if "Weights" in name else r"shared\.add\.u32"
            row_loops = [each for each in re.split(r"\$L__BB\w+:|\bbra\b", kernel.ptx) if re.search(adds, each)]
            assert row_loops, name
            assert not [each for each in row_loops if ".f64" in each], f"{name} has float64 in a loop over rows"


@pytest.mark.parametrize("file", FILES)
def test_the_emulator_checks_launches_against_the_signatures_that_nvrtc_gives(file):
    need_compiler()
    built = built_for(file, compiled.ARCHITECTURES[0])
    for name in (kernel.variants[0] for kernel in kernels_of(file)):
        emulated = kernels.signature(source(file), name)
        sizes = [("i", 64) if mark == "*" else (kind, 8 * int(size)) for mark, kind, size in emulated]
        assert sizes == [("f" if each[0] == "f" else "i", int(each[1:])) for each in built[name].parameters]


def parameters(function):
    """Cython keeps a signature in the docstring, with C types before the names."""
    try:
        return list(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        listed = re.match(r"\s*[\w.]+\((.*)\)", function.__doc__)[1]
        return re.findall(r"(\w+)(?:=[^,]*)?(?:,|$)", listed)


def unknown_names(code, cupy):
    """The `cp.` names, and the keywords passed to them, that the real CuPy lacks."""
    unknown = set()
    for node in ast.walk(ast.parse(code)):
        named = node.func if isinstance(node, ast.Call) else node
        name = ast.unparse(named) if isinstance(named, ast.Attribute) else ""
        if re.fullmatch(r"cp(\.\w+)+", name):
            found = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split(".")[1:], cupy)
            if found is None:
                unknown.add(name)
            elif keywords := [each.arg for each in getattr(node, "keywords", ())]:
                unknown |= {f"{name}({each}=)" for each in keywords if each not in parameters(found)}
    return unknown


def test_the_cupy_names_in_the_source_exist():
    cupy = need_cupy()
    for path in [*PACKAGE.rglob("*.py"), *PACKAGE.parent.glob("benchmarks/*.py"), *Path(__file__).parent.glob("*.py")]:
        assert not unknown_names(path.read_text(encoding="utf-8"), cupy), path


def test_the_array_api_names_in_the_source_exist_for_cupy():
    need_cupy()
    import array_api_compat.cupy as xp

    code = "".join(path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py"))
    assert not {name for name in re.findall(r"\bxp\.(\w+)", code) if not hasattr(xp, name)}


def test_the_device_attributes_exist():
    runtime = need_cupy().cuda.runtime
    assert all(hasattr(runtime, f"cudaDevAttr{name}") for name in namespace.runtime.Device().attributes)


def test_a_misspelt_cupy_name_is_noticed():
    code = "cp.zeros(1, dtype=int); cp.sort(a, stable=False); cp.cuda.Straem(); cp.RawModule(source='')"
    assert unknown_names(code, need_cupy()) == {"cp.sort(stable=)", "cp.cuda.Straem", "cp.RawModule(source=)"}


def test_the_stand_in_offers_nothing_that_cupy_lacks():
    cupy, fake = need_cupy(), namespace.cupy
    for name, listed in {**namespace.COMPUTING, **namespace.MOVING, **namespace.CREATING}.items():
        # Those before "|" go by position, so their names may change, as that of reshape's shape did in CuPy 14.3.
        positional, named = (part.split() for part in listed.split("|"))
        real = parameters(getattr(cupy, name))
        assert len(real) >= len(positional), name
        assert real[len(positional) :][: len(named)] == named, name
    pairs = [
        (fake, cupy),
        (fake.ndarray, cupy.ndarray),
        (fake.cuda, cupy.cuda),
        (fake.cuda.runtime, cupy.cuda.runtime),
        (fake.cuda.Device, cupy.cuda.Device),
        (fake.cuda.Stream, cupy.cuda.Stream),
        (fake.get_default_memory_pool(), cupy.cuda.MemoryPool),
        (fake.RawModule, cupy.RawModule),
        (kernels.RawKernel, cupy.RawKernel),
        (namespace.runtime.Event, cupy.cuda.Event),
        (namespace.runtime.MemoryPointer, cupy.cuda.MemoryPointer),
    ]
    for ours, theirs in pairs:
        for name, member in vars(ours).items():
            if not name.startswith("_"):
                assert hasattr(theirs, name), (theirs, name)
                if inspect.isfunction(member) and inspect.isclass(ours) and ours is not fake.ndarray:
                    assert set(parameters(member)) <= {"self", *parameters(getattr(theirs, name))}, name
