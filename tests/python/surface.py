"""What the package offers, as lines of text, and whether it still keeps such a line's promise."""

import argparse
import ast
import importlib
import inspect
import pkgutil
import re
from contextlib import suppress
from inspect import Parameter
from pathlib import Path

import convnet
from convnet import _core

SAMPLE_VALUES = ["0", "1", "64", "0.5", "-1", "1-5", "1,2", "3x8x8", "yes", "word"]
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def plain_signature(function):
    """Without annotations, which no caller can depend on. A default that is no literal is given by its type."""

    def plain(parameter):
        default = parameter.default
        try:
            ast.literal_eval(repr(default))
        except (ValueError, SyntaxError):
            default = default if default is Parameter.empty else f"<{type(default).__name__}>"
        return parameter.replace(annotation=Parameter.empty, default=default)

    return inspect.Signature([plain(parameter) for parameter in inspect.signature(function).parameters.values()])


def parse_signature(text):
    given = ast.parse(f"def function{text}: pass").body[0].args
    positional = [(name, Parameter.POSITIONAL_ONLY) for name in given.posonlyargs]
    positional += [(name, Parameter.POSITIONAL_OR_KEYWORD) for name in given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    listed = [(*pair, default) for pair, default in zip(positional, defaults, strict=True)]
    listed.append((given.vararg, Parameter.VAR_POSITIONAL, None))
    listed += [(n, Parameter.KEYWORD_ONLY, d) for n, d in zip(given.kwonlyargs, given.kw_defaults, strict=True)]
    listed.append((given.kwarg, Parameter.VAR_KEYWORD, None))
    return [
        Parameter(name.arg, kind, default=Parameter.empty if default is None else ast.literal_eval(default))
        for name, kind, default in listed
        if name is not None
    ]


def broken_call(promised, function):
    """Why some call that fitted the signature `promised` would fail now or mean something else, or None."""
    renamed = getattr(function, "earlier_keywords", {})
    now = list(plain_signature(function).parameters.values())
    unmatched = list(now)
    for index, old in enumerate(parse_signature(promised)):
        name = renamed.get(old.name, old.name)
        if old.kind is Parameter.KEYWORD_ONLY:
            kinds = (Parameter.KEYWORD_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
            fitting = [new for new in now if new.name == name and new.kind in kinds]
        elif old.kind is Parameter.VAR_KEYWORD:
            fitting = [new for new in now if new.kind is old.kind]
        elif old.kind is Parameter.POSITIONAL_ONLY:
            fitting = [new for new in now[index : index + 1] if new.kind in POSITIONAL]
        else:
            fitting = [
                n for n in now[index : index + 1] if n.kind is old.kind and (n.name == name or n.kind in VARIADIC)
            ]
        if not fitting:
            return f"'{old.name}' is gone or has moved"
        if old.default is not Parameter.empty and fitting[0].default != old.default:
            return f"the default of '{old.name}' has changed"
        unmatched.remove(fitting[0])
    required = [new.name for new in unmatched if new.default is Parameter.empty and new.kind not in VARIADIC]
    return f"'{required[0]}' is required" if required else None


def fields_of(kind):
    assigned = re.findall(r"self\.(\w+)(?=[^\n(=]* = )", inspect.getsource(kind))
    return [name for name in [*getattr(kind, "__dataclass_fields__", ()), *assigned] if not name.startswith("_")]


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("convnet")


def describe(name, thing):
    if not (inspect.isclass(thing) and is_ours(thing)):
        yield f"{name}{plain_signature(thing)}" if inspect.isfunction(thing) or inspect.ismethod(thing) else name
        return
    yield f"class {name}({', '.join(base.__name__ for base in thing.__bases__ if base is not object)})"
    yield from (f"{name}.{field}" for field in fields_of(thing))
    for member, value in inspect.getmembers(thing):
        is_method = inspect.isroutine(value) and is_ours(value)
        if member == "__init__" and is_method:
            yield f"{name}{plain_signature(value)}"
        elif member.startswith("__"):
            made = ("repr", "post_init", "replace", "eq", "hash", "setattr", "delattr")  # by dataclass, or for it
            if is_method and member.strip("_") not in made:
                yield f"{name}.{member}"
        elif not member.startswith("_") and (is_method or isinstance(value, property)):
            yield from describe(f"{name}.{member}", value)


def defined_names(module):
    """Those that the module's own text makes, and those that it lists; not what it merely imports."""
    names = set(getattr(module, "__all__", ()))
    for statement in ast.parse(Path(module.__file__).read_text()).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names.add(statement.name)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            for target in getattr(statement, "targets", None) or [statement.target]:
                names.update(node.id for node in ast.walk(target) if isinstance(node, ast.Name))
    return sorted(name for name in names if not name.startswith("_") or name == "__version__")


def every_module():
    """Each module that has no leading underscore, and all that it defines."""
    found = [info.name for info in pkgutil.walk_packages(convnet.__path__, "convnet.") if "._" not in info.name]
    for path in ["convnet", *found]:
        yield f"import {path}"
        module = importlib.import_module(path)
        for name in defined_names(module):
            thing = getattr(module, name)
            yield from describe(f"{path}.{name}", thing)
            if inspect.isclass(thing) and is_ours(thing):
                declared = {*vars(thing), *inspect.get_annotations(thing)}
                values = (m for m in declared if not m.startswith("_") and not callable(getattr(thing, m, None)))
                yield from (f"{path}.{name}.{member}" for member in values)


def command_flags():
    """Each command's name and argparse's actions."""
    for command in importlib.import_module("convnet.cli.main")._COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"convnet.cli.{command.replace('-', '_')}").add_arguments(parser)
        yield from ((command, action) for action in parser._actions)


def flag_facts(action):
    """How a flag is typed, its default, and what it makes of some values."""
    yield {None: "one-value", 0: "no-value"}.get(action.nargs, f"values:{action.nargs}")
    yield from ["one-value", "no-value"] * (action.nargs == "?")
    # Older Pythons mark a positional of any number of values as required, though it can be left out.
    yield from [] if action.required and (action.option_strings or action.nargs != "*") else ["optional"]
    yield from [] if action.default in (None, argparse.SUPPRESS) else [f"default={action.default}"]
    parse = action.type.__self__.parse if inspect.ismethod(action.type) else action.type  # a Flag's own
    listed = inspect.getclosurevars(parse).nonlocals.get("choices") if inspect.isfunction(parse) else None
    for text in action.choices or listed or (SAMPLE_VALUES if action.nargs != 0 else []):
        with suppress(ValueError, argparse.ArgumentTypeError, convnet.Error):
            value = (action.type or str)(str(text))
            yield str(text) if str(value) == str(text) else f"{text}={value}"


def key_facts(key):
    yield key["kind"]
    yield from (trait for trait in ("per_input", "list", "parameter") if key[trait])
    yield from key["choices"]
    for dialect, default in key["defaults"].items():
        yield from [dialect] if default is None else [dialect, f"{dialect}={default}"]


def is_run_key(key):
    try:
        importlib.import_module("convnet.cli.flags").run_defaults({key: ("1", "net.cfg")})
    except convnet.ConfigError as error:
        return not re.search("cannot set|unknown key", str(error))
    return True


def settings():
    """From each flag and config key to words that say what it takes. It may gain words, but not lose any."""
    facts = {}
    for command, action in command_flags():
        facts |= {
            f"command {command} {o}": list(flag_facts(action)) for o in action.option_strings or [f"<{action.dest}>"]
        }
    for flag in importlib.import_module("convnet.cli.flags").ALL_FLAGS:
        facts[f"run {flag.option}"] = [f"name={flag.name}", f"default={flag.default}", *["stored"] * flag.stored]
        facts[f"run {flag.option}"] += ["in-config"] * is_run_key(flag.option[2:])
    declared = _core.declarations()
    for kind in [*declared["types"], {"name": "*", "keys": declared["common_keys"]}]:
        facts[f"config {kind['name']}"] = []
        facts |= {f"config {kind['name']} {key['name']}": list(key_facts(key)) for key in kind["keys"]}
    facts["config neuron="] = list(declared["neurons"])
    return {name: [word.replace(" ", "") for word in words] for name, words in facts.items()}


def everything():
    yield from every_module()
    yield from (f"{name}: {' '.join(words)}".rstrip() for name, words in settings().items())


def broken_name(line):
    is_class, path, brackets = re.fullmatch(r"(class )?([\w.]+)(\(.*\))?", line).groups()
    home, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(home)
    if not brackets and inspect.isclass(owner):
        ancestors = [kind for kind in owner.__mro__ if is_ours(kind)]
        if any(name in [*fields_of(kind), *inspect.get_annotations(kind)] for kind in ancestors):
            return None
    thing = getattr(owner, name)
    if is_class:
        bases = [base for base in re.findall(r"\w+", brackets) if base != "ABC"]
        kept = [kind.__name__ for kind in thing.__mro__]
        lost = [base for base in bases if base not in kept and getattr(owner, base, None) not in thing.__mro__]
        return f"it is no {lost[0]}" if lost else None
    return broken_call(brackets, thing.__init__ if inspect.isclass(thing) else thing) if brackets else None


def broken_promises(lines):
    """Those of the lines that no longer hold, each with the reason."""
    offered = settings()
    for line in lines:
        try:
            if line.startswith("import "):
                importlib.import_module(line.removeprefix("import "))
            elif line.startswith(("command ", "run ", "config ")):
                name, _, words = line.partition(":")
                if lost := set(words.split()) - set(offered[name]):
                    yield f"{line}: it has lost {', '.join(sorted(lost))}"
            elif reason := broken_name(line):
                yield f"{line}: {reason}"
        except (ImportError, AttributeError, KeyError) as error:
            yield f"{line}: {error!r}"
