"""Which folders may use which, as docs/architecture.md says. It reads the source, and runs none of it."""

import ast
import re
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from itertools import pairwise
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "python" / "convnet"
LIBRARIES = ["nvmatrix", "cudaconv", "convnet", "python"]
COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
DIALECT_TEST = re.compile(
    r"dialect[()\s]*[=!<>]=|[=!]=[^;,&|?]*dialect\b|case\s+(\w+::)*Dialect::|switch\s*\([^{;]*dialect"
    r"|contains\(\s*(\w+::)*k(V\d|Old)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Use:
    user: str  # each is a folder, or a file that lies beside the folders
    used: str
    where: str


def a_cycle(uses):
    """As lines of text, with a place for each of its steps. Empty if there is none."""
    steps = {(use.user, use.used): use.where for use in uses if use.user != use.used}
    sorter = TopologicalSorter()
    for user, used in steps:
        sorter.add(used, user)
    try:
        sorter.prepare()
    except CycleError as error:
        return "\n".join(f"{user} -> {used}: {steps[user, used]}" for user, used in pairwise(error.args[1]))
    return ""


def parts_of(package):
    return {path.stem for path in package.glob("*.py*")} | {path.parent.name for path in package.glob("*/*.py")}


def imported_names(node, home):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), home)
        return [f"{module}.{alias.name}" for alias in node.names]
    is_dynamic = isinstance(node, ast.Call) and re.search(r"import_module|resolve_name|__import__", ast.dump(node.func))
    return re.findall(r"['\"](convnet\.[\w.]+)", ast.unparse(node)) if is_dynamic else []


def python_uses(package):
    """Also those inside functions, and those for the type checker alone. `convnet` itself is the part `__init__`."""
    parts = parts_of(package)
    for file in sorted(package.rglob("*.py")):
        path = file.relative_to(package)
        for node in ast.walk(ast.parse(file.read_text())):
            for name in imported_names(node, ".".join(["convnet", *path.parent.parts])):
                top, part, *_ = [*name.split("."), ""]
                if top == "convnet":
                    is_attribute = part not in parts and name.count(".") < 1 + isinstance(node, ast.ImportFrom)
                    user = path.parts[0].removesuffix(".py")
                    yield Use(user, "__init__" if is_attribute else part, f"{path}:{node.lineno} imports {name}")


def cpp_files(root):
    """Each one's path and its code."""
    for library in LIBRARIES:
        for file in sorted((root / library).rglob("*")):
            if file.suffix in (".h", ".cpp", ".cu", ".cuh"):
                yield file.relative_to(root), COMMENT.sub("", file.read_text())


def cpp_part(path):
    return f"convnet/{Path(path.parts[1]).stem}" if path.parts[0] == "convnet" else path.parts[0]


def cpp_uses(root):
    for path, code in cpp_files(root):
        for name in re.findall(r'#\s*include\s*["<](.+?)[">]', code):
            for folder in (root / path.parent, root, root / "convnet/legacy/include"):
                if (folder / name).is_file():
                    used = (folder / name).resolve().relative_to(root)
                    yield Use(cpp_part(path), cpp_part(used), f"{path} includes {name}")
                    break


def test_python_imports_have_no_cycle():
    assert not (cycle := a_cycle(python_uses(PACKAGE))), f"\n{cycle}"


def test_python_reaches_legacy_only_to_register_it():
    uses = [use for use in python_uses(PACKAGE) if use.user != "legacy"]
    assert [use.user for use in uses if use.used == "legacy"] == ["__init__"]
    assert re.findall(r"legacy\.\w+", (PACKAGE / "__init__.py").read_text()) == ["legacy.register"]


def test_python_uses_no_earlier_import_path():
    parts = parts_of(PACKAGE)
    assert [use.where for use in python_uses(PACKAGE) if use.used not in parts] == []


def test_cpp_includes_have_no_cycle():
    assert not (cycle := a_cycle(cpp_uses(ROOT))), f"\n{cycle}"


def test_each_library_includes_only_those_before_it():
    def order(part):
        return LIBRARIES.index(part.partition("/")[0])

    assert [use.where for use in cpp_uses(ROOT) if order(use.used) > order(use.user)] == []


def test_cpp_reaches_legacy_only_from_the_header_that_offers_everything():
    uses = [use for use in cpp_uses(ROOT) if use.used == "convnet/legacy"]
    assert [use.where for use in uses if use.user not in ("convnet/legacy", "convnet/convnet")] == []


def test_only_config_tells_the_dialects_apart():
    outside = [(path, code) for path, code in cpp_files(ROOT) if cpp_part(path) != "convnet/config"]
    assert [f"{path}: {test[0]}" for path, code in outside for test in DIALECT_TEST.finditer(code)] == []


def write_tree(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    return Path.cwd()


@pytest.mark.parametrize(
    "back",
    [
        "import convnet.net",
        "from convnet import net",
        "def later():\n    from convnet.net import Net",
        "from ..net import Net",
        "importlib.import_module('convnet.net')",
    ],
)
def test_a_planted_python_cycle_is_found(back):
    files = {"net.py": "from convnet.data import reader", "data/__init__.py": "", "data/reader.py": "import json"}
    assert a_cycle(python_uses(write_tree(files))) == ""
    cycle = a_cycle(python_uses(write_tree({"data/reader.py": back})))
    assert "net -> data: net.py:1" in cycle
    assert "data -> net: data/reader.py" in cycle


@pytest.mark.parametrize("back", ['"convnet/net.h"', "<convnet/net.h>", '"../net.h"'])
def test_a_planted_cpp_cycle_is_found(back):
    files = {"convnet/net.h": "", "convnet/net.cpp": '#include "convnet/io/file.h"', "convnet/io/file.h": ""}
    assert a_cycle(cpp_uses(write_tree(files | {"convnet/io/file.cpp": f"// #include {back}"}))) == ""
    cycle = a_cycle(cpp_uses(write_tree({"convnet/io/file.cpp": f"#include {back}"})))
    assert "convnet/io -> convnet/net: convnet/io/file.cpp" in cycle


@pytest.mark.parametrize(
    "code",
    [
        "spec.dialect != Dialect::kV3",
        "convnet::Dialect::kV1 == net.spec().dialect",
        'name_of(spec.dialect) == "v1"',
        "switch (spec.dialect) {",
        "contains(kOld, spec.dialect)",
    ],
)
def test_a_planted_test_of_the_dialect_is_found(code):
    assert DIALECT_TEST.search(code)
