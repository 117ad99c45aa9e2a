"""Tries ci/gpu's tests without a GPU, and with only the packages that it lists: `python -m tests.cuda.rehearsal`."""

import os
import re
import sys
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.cuda.card import sanitized

SCRIPT = Path(__file__).parents[2] / "ci" / "gpu"


def unlisted_packages():
    """What can be imported here, although neither ci/gpu nor a package that it lists asks for it."""
    owners = metadata.packages_distributions()
    listed = re.search(r'needed = "(.+)"', SCRIPT.read_text())[1].split()
    waiting = [owner for name in listed for owner in owners.get(name, [])]
    present = {"gpumi"}
    while waiting:
        owner = canonicalize_name(waiting.pop())
        if owner in present:
            continue
        present.add(owner)
        for requirement in map(Requirement, metadata.requires(owner) or []):
            if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                waiting.append(requirement.name)
    unlisted = {name for name in owners if present.isdisjoint(map(canonicalize_name, owners[name]))}
    return unlisted - {"tests", "benchmarks"}


class Launches:
    """A pytest plugin that notes the emulated kernels that the tests launch."""

    def __init__(self, machine):
        self._machine = machine
        self.names = set()

    def pytest_runtest_teardown(self):
        self.names |= {name.partition("<")[0] for name in self._machine.launches}


def unsanitized_kernels():
    """Those that compute-sanitizer would never see, by a run of its tests on the emulator."""
    from tests.cuda.compiled import declared_kernels
    from tests.cuda.emulator import emulated_gpu, machine

    launches = Launches(machine)
    if pytest.main(["-q", "-p", "no:cacheprovider", *sanitized("cuda-emulated")], plugins=[launches]):
        sys.exit("the tests for compute-sanitizer fail on the emulator")
    with emulated_gpu():
        return {kernel.name for kernel in declared_kernels()} - launches.names


def main():
    os.environ["GPUMI_REQUIRE_GPU"] = "1"  # so that the tests of a GPU are listed
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    os.environ.pop("GPUMI_REQUIRE_ALL", None)
    hidden = unlisted_packages() - set(sys.modules)
    sys.modules.update(dict.fromkeys(hidden))
    from tests.backends import files_using_backends

    arguments = ["--collect-only", "-qq", "-p", "no:cacheprovider", "-k", "gpu-", *files_using_backends()]
    if status := pytest.main(arguments):
        return status
    for name in hidden:
        del sys.modules[name]
    if missed := unsanitized_kernels():
        return f"no test that SANITIZED_WORDS selects launches {', '.join(sorted(missed))}"
    return 0


if __name__ == "__main__":
    sys.exit(main())
