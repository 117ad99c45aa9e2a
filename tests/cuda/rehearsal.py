"""Tries ci/gpu's tests without a GPU, and with only the packages that it lists: `python -m tests.cuda.rehearsal`."""

import os
import re
import sys
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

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


def main():
    os.environ["GPUMI_REQUIRE_GPU"] = "1"  # so that the tests of a GPU are listed
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    os.environ.pop("GPUMI_REQUIRE_ALL", None)
    for name in unlisted_packages():
        sys.modules.setdefault(name, None)
    from tests.backends import files_using_backends

    return pytest.main(["--collect-only", "-qq", "-p", "no:cacheprovider", "-k", "gpu-", *files_using_backends()])


if __name__ == "__main__":
    sys.exit(main())
