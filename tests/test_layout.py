"""Imports run one way: from the scripts, through the models, to the paper's parts, and into pr_support."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent
SUPPORT = "errors outputs devices commands metrics video features tracking pretrained parsing drawing datasets"
SUPPORT += " span_files training conformance"
TOP = "planner refiner backbones objectives heads planner_refiner ready ready_spans ready_tuning explain"
TOP += " conformance score predict train_rvos train_vtg tools"
ORDER = [f"pr_support.{name}" for name in SUPPORT.split()] + TOP.split()

FILES = [*ROOT.glob("*.py"), *ROOT.glob("pr_support/**/*.py"), *ROOT.glob("tools/**/*.py")]
MODULES = {".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path for path in FILES}
del MODULES["setup"], MODULES["pr_support"]


def imports(path):
    """Ours, wherever in the file they stand."""
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            inner = {f"{node.module}.{alias.name}" for alias in node.names}
            names |= {name if name in MODULES else node.module for name in inner}
    return names & MODULES.keys()


def level(module):
    return next(place for place, name in enumerate(ORDER) if f"{module}.".startswith(f"{name}."))


def test_imports_run_one_way_and_never_in_a_circle():
    graph = {module: imports(path) for module, path in MODULES.items()}
    assert [(user, used) for user in graph for used in graph[user] if level(used) > level(user)] == []
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph) > 50
