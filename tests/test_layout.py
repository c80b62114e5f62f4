"""The source's structure: the import order of docs/architecture.md, the package list, and function names."""

import ast
import functools
import graphlib
import subprocess
import sys
import tomllib

from viewer.bootstrap import ROOT

# A module may import only from its own entry and earlier ones. `viewer/__init__.py` precedes them all.
VIEWER_ORDER = [
    "core",
    "windows",
    "bootstrap",
    "io",
    "gl",
    "scene",
    "inference",
    "motifs",
    "live_training",
    "render",
    "brush",
    "stylize",
    "ui",
    "display",
    "recording",
    "app",
    "benchmark",
    "doctor",
    "cli",
    "__main__",
]
APP_ORDER = ["style_overrides", "assets", "world", "scene_loader", "tools", "viewer", "run", "apply"]
MAX_ONE_WORD_FRACTION = 0.2


@functools.cache
def parse_modules():
    """Returns the syntax tree of each module in `viewer` and `train`, by module name."""
    paths = [path for package in ("viewer", "train") for path in (ROOT / package).rglob("*.py")]
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_bytes())
        for path in paths
    }


@functools.cache
def build_import_graph():
    """Returns each module's imports from the project, including those inside functions."""
    modules = parse_modules()
    graph = {}
    for module, tree in modules.items():
        imported = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                imported |= {name if name in modules else node.module for name in names}
        graph[module] = imported & modules.keys()
    return graph


def get_import_rank(module):
    """Returns a tuple that sorts `module` into the import order. Raises ValueError if no order lists it."""
    match module.split("."):
        case ["train", *_]:
            return (len(VIEWER_ORDER),)
        case ["viewer", "app", name]:
            return VIEWER_ORDER.index("app"), APP_ORDER.index(name)
        case ["viewer", name, *_]:
            return (VIEWER_ORDER.index(name),)
    return ()


def test_each_module_imports_only_earlier_ones():
    edges = [(module, imported) for module, imports in build_import_graph().items() for imported in imports]
    assert len(edges) > 400
    assert [edge for edge in edges if get_import_rank(edge[1]) > get_import_rank(edge[0])] == []


def test_there_is_no_import_cycle():
    assert len(list(graphlib.TopologicalSorter(build_import_graph()).static_order())) > 100


def test_pyproject_lists_every_package():
    setuptools = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
    packages = {
        ".".join([package, *path.parent.relative_to(ROOT / directory).parts])
        for package, directory in setuptools["package-dir"].items()
        for path in (ROOT / directory).rglob("*.py")
    }
    assert set(setuptools["packages"]) == packages | setuptools["package-dir"].keys()


def test_few_functions_have_a_one_word_name():
    names = [
        node.name
        for tree in parse_modules().values()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not node.name.startswith("__")
    ]
    one_word_names = [name for name in names if "_" not in name.strip("_") and name.islower()]
    assert len(names) > 1000
    assert len(one_word_names) / len(names) < MAX_ONE_WORD_FRACTION, sorted(set(one_word_names))


def test_commands_parse_their_options_without_importing_slow_libraries():
    slow_libraries = {"OpenGL", "matplotlib", "torch", "onnxruntime", "scipy", "trimesh"}
    code = "import sys, train.cli, viewer.cli.view, viewer.cli.apply, viewer.cli.bench; print(*sys.modules)"
    assert not slow_libraries & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
