"""Imports point one way between the package's folders, and what is private to a layer stays in it."""

import ast
import re
from pathlib import Path

import pytest

import gpumi

PACKAGE = Path(gpumi.__file__).parent
SOURCES = sorted(PACKAGE.rglob("*.py"))
# A part may import from the lines above its own, as in docs/internals/architecture.md.
LAYERS = [
    {"_lazy", "_machine", "_progress", "_drafts", "_arrays"},
    {"_memory", "_inputs", "_statistics"},
    {"_columns", "_files", "_display", "_sets"},
    {"_engines"},
    {"_counting"},
    {"_scoring"},
    {"_pairs"},
    {"_selection", "_targets", "_streaming", "_report"},
    {"_api"},
    {"__init__"},
    {"sklearn", "torch", "cli"},
    {"__main__"},
]
DEPTHS = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{each.name}" for each in node.names]
        else:
            names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
        for top, part, *_ in (f"{name}.".split(".") for name in names):
            if top == "gpumi":
                yield part if part in DEPTHS else "__init__"


def test_imports_point_one_way():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {part}"
        for path in SOURCES
        for part in imported_parts(path)
        if part != part_of(path) and DEPTHS[part] >= DEPTHS[part_of(path)]
    ]
    assert not upward


@pytest.mark.parametrize(
    ("pattern", "homes"),
    [(r"isinstance\(.*(Sparse|Chunked)(Block|Engine)", ("_inputs", "choose")), ("table_cells", ("_engines",))],
)
def test_a_layer_keeps_its_business(pattern, homes):
    others = [path for path in SOURCES if part_of(path) not in homes and path.stem not in homes]
    assert not [path for path in others if re.search(pattern, path.read_text(encoding="utf-8"))]


def test_public_functions_live_in_one_folder():
    homes = {getattr(gpumi, name).__module__.split(".")[1] for name in gpumi.__all__ if name.islower()}
    assert homes == {"_api"}
