"""Makes a short run on a real GPU tell as much as it can."""

import importlib
import pkgutil
from collections import Counter

# What compute-sanitizer has time for. `python -m tests.cuda.rehearsal` checks that these launch every kernel.
SANITIZED_FILES = [f"tests/cuda/test_{name}.py" for name in "kernels sums edges finisher sparse pairs picker".split()]  # noqa: SIM905
SANITIZED_FILES += ["tests/api/test_targets.py"]
SANITIZED_WORDS = [
    "uint8",
    "float32",
    "bins3",
    "packed",
    "chosen",
    "every_run",
    "q_values",
    "sums_equal_the_references",
    "screens_finds",
    "(every_form and None)",
    "floats_against_classes",
    "more_codes",
    "(scores_and_p_values and quantity)",
    "(chance_table and 520)",
    "(scores_equal_the_cpus and plain)",
    "measures_equal_the_cpus",
    "selection_and_pairs",
    "labels_meet_every_kind",
]
_BACKENDS_IN_TURN = ["gpu-cupy", "gpu-streamed", "gpu-torch", "gpu-jax", "gpu-cupy-array-api"]


def sanitized(backend):
    """Arguments for pytest."""
    return [*SANITIZED_FILES, "-k", f"{backend} and ({' or '.join(SANITIZED_WORDS)})"]


def most_telling_first(items):
    """One case of every test comes before any second case. Among those, the kernels' own tests and CuPy lead."""
    n_cases = Counter()
    ranks = {}
    for item in sorted(items, key=_turn):
        function = item.nodeid.partition("[")[0]
        ranks[item] = n_cases[function], not function.startswith("tests/cuda/"), _turn(item)
        n_cases[function] += 1
    return sorted(items, key=ranks.get)


def _turn(item):
    return max((turn for turn, name in enumerate(_BACKENDS_IN_TURN) if name in item.name), default=0)


def allocate_apart(cupy):
    """Gives each array of `zeroed` an allocation of its own, so that a sanitizer sees an overrun into the next."""

    def zeroed(*shapes):
        return [shape and cupy.zeros(*shape) for shape in shapes]

    package = importlib.import_module("gpumi._engines.cuda")
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        module = importlib.import_module(found.name)
        if hasattr(module, "zeroed"):
            module.zeroed = zeroed
