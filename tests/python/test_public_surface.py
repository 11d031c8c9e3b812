"""Programs depend on these names, signatures and flags, so each new one is pinned on purpose. A pinned line is never
changed or removed. To add lines: python tests/python/test_public_surface.py
"""

from pathlib import Path

import pytest

import convnet
from convnet import _core, compat
from surface import broken_call, broken_promises, command_flags, describe

PINNED = Path(__file__).parent / "fixtures" / "public-surface.txt"


def documented():
    for name in convnet.__all__:
        yield from describe(f"convnet.{name}", getattr(convnet, name))
    for path, module in (("convnet.ops", convnet.ops), ("convnet.compat", compat)):
        for name, thing in vars(module).items():
            if not name.startswith("_") and getattr(thing, "__module__", None) == module.__name__:
                yield from describe(f"{path}.{name}", thing)
    for command, action in command_flags():
        yield from (f"command {command} {option}" for option in action.option_strings or [f"<{action.dest}>"])
    for kind in _core.declarations()["types"]:
        yield from (f"config {kind['name']} {key['name']}" for key in kind["keys"])


def test_all_that_is_pinned_still_holds():
    assert list(broken_promises(PINNED.read_text().splitlines())) == []


def test_all_that_is_public_is_pinned():
    new = set(documented()) - set(PINNED.read_text().splitlines())
    assert sorted(new) == [], "pin these if they are meant to be public"


@pytest.mark.parametrize(
    ("now", "reason"),
    [
        (lambda a, b=1, *, c, d=2: 0, None),
        (lambda a=0, b=1, new=3, *more, d=2, c=None, **others: 0, None),
        (lambda a, b=1, c=0, d=2: 0, None),
        (lambda a, new=3, b=1, *, c, d=2: 0, "'b' is gone or has moved"),
        (lambda a, *, b=1, c, d=2: 0, "'b' is gone or has moved"),
        (lambda a, /, b=1, *, c, d=2: 0, "'a' is gone or has moved"),
        (lambda x, b=1, *, c, d=2: 0, "'a' is gone or has moved"),
        (lambda a, b=1, *, c: 0, "'d' is gone or has moved"),
        (lambda a, b=5, *, c, d=2: 0, "the default of 'b' has changed"),
        (lambda a, b=1, *, c, d: 0, "the default of 'd' has changed"),
        (lambda a, b=1, *, c, d=2, new: 0, "'new' is required"),
    ],
)
def test_a_signature_may_only_take_more_calls(now, reason):
    assert broken_call("(a, b=1, *, c, d=2)", now) == reason


@pytest.mark.parametrize(
    "line",
    [
        "import convnet.ranks.absent",
        "convnet.ranks.boards.absent",
        "convnet.Net.absent",
        "convnet.Net.save(self, file)",
        "class convnet.DataError(KeyError)",
        "command train --absent",
        "command train --precision: fp8",
        "config conv stride: v3=7",
    ],
)
def test_a_broken_promise_is_noticed(line):
    assert len(list(broken_promises([line]))) == 1


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*PINNED.read_text().splitlines(), *documented()})))
