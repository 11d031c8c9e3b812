"""Programs depend on these names, signatures and flags. A line may be added to the list, but never changed or removed,
except to give a function further optional arguments. To add lines: python tests/python/test_public_surface.py
"""

import argparse
import importlib
import inspect
import re
from pathlib import Path

import convnet
from convnet import _core, compat
from convnet.cli.main import _COMMANDS

PINNED = Path(__file__).parent / "fixtures" / "public-surface.txt"


def signature(function):
    """Without annotations, which no caller can depend on."""
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(parameters))


def describe(name, thing):
    if not inspect.isclass(thing):
        yield f"{name}{signature(thing)}" if inspect.isfunction(thing) or inspect.ismethod(thing) else name
        return
    bases = [base.__name__ for base in thing.__bases__ if base is not object]
    yield f"class {name}({', '.join(bases)})"
    assigned = re.findall(r"self\.(\w+)(?=[^\n(=]* = )", inspect.getsource(thing))
    for field in [*getattr(thing, "__dataclass_fields__", ()), *assigned]:
        if not field.startswith("_"):
            yield f"{name}.{field}"
    for member, value in inspect.getmembers(thing):
        is_ours = (
            inspect.isroutine(value) and getattr(value, "__module__", None) and value.__module__.startswith("convnet")
        )
        is_operator = is_ours and member.startswith("__") and member not in ("__repr__", "__post_init__", "__replace__")
        if member == "__init__" and is_ours:
            yield f"{name}{signature(value)}"
        elif is_operator and member not in ("__eq__", "__hash__", "__setattr__", "__delattr__"):
            yield f"{name}.{member}"
        elif not member.startswith("_") and (is_ours or isinstance(value, property)):
            yield from describe(f"{name}.{member}", value)


def surface():
    for name in convnet.__all__:
        yield from describe(f"convnet.{name}", getattr(convnet, name))
    for path, module in (("convnet.ops", convnet.ops), ("convnet.compat", compat)):
        for name, thing in vars(module).items():
            if not name.startswith("_") and getattr(thing, "__module__", None) == module.__name__:
                yield from describe(f"{path}.{name}", thing)
    for command in _COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"convnet.cli.{command.replace('-', '_')}").add_arguments(parser)
        for action in parser._actions:
            for option in action.option_strings or [f"<{action.dest}>"]:
                yield f"command {command} {option}"
    for kind in _core.declarations()["types"]:
        yield from (f"config {kind['name']} {key['name']}" for key in kind["keys"])


def test_the_public_surface_is_the_pinned_one():
    now, pinned = set(surface()), set(PINNED.read_text().splitlines())
    assert sorted(pinned - now) == [], "these were promised"
    assert sorted(now - pinned) == [], "these are new; pin them if they are meant to be public"


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*PINNED.read_text().splitlines(), *surface()})))
