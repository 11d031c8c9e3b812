"""Writes C++ that uses each public declaration of a release's installed headers. It needs Clang 16 or later.

python tests/release/record_cpp.py PREFIX/include > tests/release/0.1.0/declarations.cc

Templates are left to program.cpp.
"""

import json
import os
import re
import subprocess
import sys
from itertools import count
from pathlib import Path

LIBRARIES = ("nvmatrix", "cudaconv", "convnet")
NUMBERS = count()


def namespaces(include):
    """Each header's blocks, with the headers that it includes before it."""
    source = "".join(f"#include <{file.relative_to(include)}>\n" for file in sorted(include.rglob("*.h")))
    for library in LIBRARIES:
        words = [os.environ.get("CLANG", "clang++"), "-std=c++20", "-fsyntax-only", f"-I{include}", "-xc++", "-"]
        words += ["-Xclang", "-ast-dump=json", "-Xclang", f"-ast-dump-filter={library}"]
        dumps = subprocess.run(words, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout
        for node in json.loads("[" + dumps.replace("\n}\n{", "\n},{") + "]"):
            yield Path(node["loc"]["file"]).relative_to(include), node


def children(node, *kinds):
    return [child for child in node.get("inner", []) if child["kind"] in kinds and not child.get("isImplicit")]


class Scope:
    """A namespace or a class, in which a type may be written without the class's name."""

    def __init__(self, name="", nested=None):
        self.name, self.nested = name, nested or {}

    def member(self, node):
        return f"{self.name}::{node['name']}" if self.name else node["name"]

    def enter(self, record):
        inner = Scope(self.member(record))
        types = children(record, "CXXRecordDecl", "EnumDecl")
        return Scope(inner.name, self.nested | {kind["name"]: inner.member(kind) for kind in types})

    def type_of(self, node):
        return re.sub(r"(?<![\w:])\w+", lambda word: self.nested.get(word[0], word[0]), node["type"]["qualType"])


def use(result, parameters, expression):
    return f"{result} use{next(NUMBERS)}({', '.join(parameters)}) {{ return {expression}; }}"


def forwarded(types):
    """Parameters of these types, and what passes each one on."""
    parameters = [f"{kind} a{i}" for i, kind in enumerate(types)]
    is_moved = [bool(re.search(r"&&$|(NVMatrix|Options|Snapshot|_ptr<.*|NVMatrix>|Record|Dict)$", t)) for t in types]
    return parameters, [f"std::move(a{i})" if moved else f"a{i}" for i, moved in enumerate(is_moved)]


def split_function_type(text):
    """The result, and what follows the parameters."""
    start = next(
        m.start() for m in re.finditer(r"\(", text) if text.count("<", 0, m.start()) == text.count(">", 0, m.start())
    )
    return text[:start].strip(), text[text.rindex(")") + 1 :]


def function_uses(node, scope):
    """A call with all the arguments, and one with only those that have no default."""
    declared = children(node, "ParmVarDecl")
    result, qualifiers = split_function_type(scope.type_of(node))
    for size in sorted({len(declared), sum("init" not in parameter for parameter in declared)}):
        parameters, arguments = forwarded([scope.type_of(parameter) for parameter in declared[:size]])
        call = f"({', '.join(arguments)})"
        if node["kind"] == "CXXConstructorDecl":
            yield use(scope.name, parameters, scope.name + call)
        elif node["kind"] == "FunctionDecl" or node.get("storageClass") == "static":
            yield use(result, parameters, scope.member(node) + call)
        else:
            self = f"{'const ' * ('const' in qualifiers)}{scope.name} &self"
            yield use(result, [self, *parameters], f"self.{node['name']}{call}")


def public_members(record):
    is_public = record["tagUsed"] == "struct"
    for node in record["inner"]:
        if node["kind"] == "AccessSpecDecl":
            is_public = node["access"] == "public"
        elif is_public:
            yield node


def subclass(record, scope):
    """As a user would derive one: it overrides every virtual function, and needs no other."""
    overrides = []
    for method in (node for node in children(record, "CXXMethodDecl") if node.get("virtual")):
        result, qualifiers = split_function_type(scope.type_of(method))
        parameters = ", ".join(scope.type_of(parameter) for parameter in children(method, "ParmVarDecl"))
        overrides.append(f"  {result} {method['name']}({parameters}){qualifiers} override;\n")
    if overrides:
        yield f"struct Users{record['name']} : {scope.name} {{\n{''.join(overrides)}}};"
        if not record.get("bases"):
            yield f"static_assert(!std::is_abstract_v<Users{record['name']}>);"


def record_uses(record, scope):
    yield f"static_assert(sizeof({scope.name}) > 0);"
    for base in record.get("bases", []):
        yield f"static_assert(std::is_base_of_v<{base['type']['qualType']}, {scope.name}>);"
    fields = children(record, "FieldDecl")
    if record["definitionData"].get("isAggregate") and fields and not record.get("bases"):
        types = [scope.type_of(field) for field in fields]
        parameters, arguments = forwarded([kind.partition("[")[0] for kind in types])
        arguments = ["{}" if "[" in kind else argument for kind, argument in zip(types, arguments, strict=True)]
        named = [f".{field['name']} = {argument}" for field, argument in zip(fields, arguments, strict=True)]
        yield from (use(scope.name, parameters, f"{{{', '.join(values)}}}") for values in (arguments, named))
    yield from subclass(record, scope)
    yield from uses(public_members(record), scope)


def uses(nodes, scope):
    for node in nodes:
        kind = node["kind"]
        if node.get("isImplicit") or node.get("explicitlyDeleted"):
            continue
        if kind in ("FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl", "CXXConversionDecl"):
            yield from function_uses(node, scope)
        elif kind == "CXXRecordDecl" and node.get("completeDefinition"):
            yield from record_uses(node, scope.enter(node))
        elif kind == "EnumDecl":
            constants = (f"{scope.member(node)}::{value['name']}" for value in children(node, "EnumConstantDecl"))
            yield f"const {scope.member(node)} use{next(NUMBERS)}[] = {{{', '.join(constants)}}};"
        elif kind in ("FieldDecl", "TypeAliasDecl", "VarDecl"):
            own = scope.member(node) if kind == "TypeAliasDecl" else f"decltype({scope.member(node)})"
            yield f"static_assert(std::is_same_v<{own}, {scope.type_of(node)}>);"


def block(namespace):
    body = [line for inner in children(namespace, "NamespaceDecl") for line in block(inner)]
    for node in children(namespace, "UsingDecl"):
        body.append(f"namespace users {{ using {namespace['name']}::{node['name'].rpartition('::')[2]}; }}")
    return [f"namespace {namespace['name']} {{", *body, *uses(namespace["inner"], Scope()), "}"]


if __name__ == "__main__":
    include = Path(sys.argv[1]).resolve()
    print("// Written by record_cpp.py. It is compiled and linked, but never called.")
    print("#include <type_traits>\n#include <utility>")
    unseen = {file.relative_to(include) for file in include.rglob("*.h")}
    for header, namespace in namespaces(include):
        unseen.discard(header)
        print(f"\n#include <{header}>", *block(namespace), sep="\n")
    print("", *(f"#include <{header}>" for header in sorted(unseen)), sep="\n")
