"""Imports point one way between the package's folders and modules, and what is private to a layer stays in it."""

import ast
import re
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import gpumi

PACKAGE = Path(gpumi.__file__).parent
SOURCES = sorted(PACKAGE.rglob("*.py"))
# A part may import from the lines above its own, as in docs/internals/architecture.md.
LAYERS = [
    {"_lazy", "_machine", "_progress", "_drafts", "_arrays"},
    {"_inputs", "_statistics"},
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
# How data is stored, and where, is the business of blocks and engines. Only adapters are free to ask.
STORAGE_QUESTIONS = {"is_host", "is_on_host", "is_sparse", "issparse"}


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def nodes_of(path):
    """Every node of a source, including those inside functions and under TYPE_CHECKING."""
    return ast.walk(ast.parse(path.read_text(encoding="utf-8")))


def imported_files(path, package=PACKAGE):
    """The package's own files that `path` imports."""
    for node in nodes_of(path):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{each.name}" for each in node.names]
        else:
            names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
        for top, *parts in (name.split(".") for name in names):
            if top == package.name:
                named = package.joinpath(*parts)  # a module, or something that a module defines
                places = (named / "__init__", named, named.parent / "__init__", named.parent)
                files = (place.with_suffix(".py") for place in places)
                yield next(file for file in files if file.is_file())


def import_cycle(package):
    """Files that import each other in a ring; empty if there are none."""
    imports = {path: set(imported_files(path, package)) for path in package.rglob("*.py")}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return [path.relative_to(package).as_posix() for path in reversed(error.args[1])]
    return []


def asks_about_storage(path):
    names = (getattr(node, "attr", None) or getattr(node, "id", None) for node in nodes_of(path))
    return not STORAGE_QUESTIONS.isdisjoint(names)


def test_imports_point_one_way():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {part}"
        for path in SOURCES
        for part in map(part_of, imported_files(path))
        if part != part_of(path) and DEPTHS[part] >= DEPTHS[part_of(path)]
    ]
    assert not upward


def test_no_modules_import_each_other():
    assert import_cycle(PACKAGE) == []


@pytest.mark.parametrize(
    "way_back",
    [
        "from toy.first import name",
        "from toy import first",
        "def late():\n    import toy.first",
        "if TYPE_CHECKING:\n    from toy.first import name",
    ],
)
def test_a_planted_cycle_is_found(tmp_path, way_back):
    package = tmp_path / "toy"
    (package / "inner").mkdir(parents=True)
    (package / "first.py").write_text("from toy.inner import name")
    (package / "inner" / "__init__.py").write_text("from toy.inner.last import name")
    (package / "inner" / "last.py").write_text("import math")
    assert import_cycle(package) == []
    (package / "inner" / "last.py").write_text(way_back)
    assert set(import_cycle(package)) == {"first.py", "inner/__init__.py", "inner/last.py"}


def test_nothing_asks_about_storage_above_the_engines():
    above = [path for path in SOURCES if DEPTHS["_engines"] < DEPTHS[part_of(path)] <= DEPTHS["_api"]]
    asking = {path.relative_to(PACKAGE).as_posix() for path in above if asks_about_storage(path)}
    assert not asking


@pytest.mark.parametrize(
    ("source", "asks"),
    [("n = 1 if engine.space.is_host else 2", True), ("is_sparse(X)", True), ("n = 1  # is_host", False)],
)
def test_a_planted_question_is_found(tmp_path, source, asks):
    (tmp_path / "source.py").write_text(source)
    assert asks_about_storage(tmp_path / "source.py") == asks


@pytest.mark.parametrize(
    ("pattern", "homes"),
    [(r"isinstance\(.*(Sparse|Chunked)(Block|Engine)", ("_inputs", "choose")), ("table_cells", ("_engines",))],
)
def test_a_layer_keeps_its_business(pattern, homes):
    others = [path for path in SOURCES if part_of(path) not in homes and path.stem not in homes]
    assert not [path for path in others if re.search(pattern, path.read_text(encoding="utf-8"))]


def test_no_two_classes_share_a_name():
    classes = (node for path in SOURCES for node in nodes_of(path) if isinstance(node, ast.ClassDef))
    uses = Counter(each.name.lstrip("_") for each in classes)
    assert [name for name, count in uses.items() if count > 1] == []


def test_public_functions_live_in_one_folder():
    homes = {getattr(gpumi, name).__module__.split(".")[1] for name in gpumi.__all__ if name.islower()}
    assert homes == {"_api"}
