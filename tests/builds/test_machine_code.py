"""What the compiler has made of the kernels.

A kernel may start before the one ahead of it has ended, and a compiler may move a load that it takes for constant. So
each path through a kernel must come to its wait before it touches memory.
"""

import os
import re
from importlib.metadata import files

import pytest

from building import run
from convnet import _core

WAIT = "ACQBULK"  # griddepcontrol.wait
EARLY_TRIGGER = "PREEXIT"  # griddepcontrol.launch_dependents
TOUCHES_MEMORY = re.compile(r"(LDG|LDGSTS|STG|LD|ST|ATOMG?|REDG?|TEX|TLD4?|UTMA(LDG|STG|PF|REDG)|UBLK\w+)")
INSTRUCTION = re.compile(r"^\s+/\*([0-9a-f]+)\*/\s+(@\S+\s+)?(\w+)([^;]*);", re.MULTILINE)
SIZE = 16


def touches_before_the_wait(listing):
    code = {int(at, 16): (guard, name, rest) for at, guard, name, rest in INSTRUCTION.findall(listing)}
    seen, ahead, touches = set(), [0], []
    while ahead:
        if (at := ahead.pop()) in seen:
            continue
        seen.add(at)
        guard, name, rest = code[at]
        assert name not in ("BRX", "JMX", "JMP"), "a jump that cannot be followed"
        touches += [name] if TOUCHES_MEMORY.fullmatch(name) else []
        ahead += [int(rest.split()[-1], 16)] if name in ("BRA", "CALL") else []
        ends = name in (WAIT, "EXIT", "RET") or (name == "BRA" and "," not in rest)
        ahead += [at + SIZE] if guard or not ends else []
    return touches


@pytest.mark.parametrize(
    ("code", "touches"),
    [
        ("ACQBULK; LDG.E.CONSTANT R0, [R2]; EXIT", []),
        ("LDG.E.CONSTANT R0, [R2]; ACQBULK; EXIT", ["LDG"]),
        ("@P0 BRA 0x20; ACQBULK; TLD.LZ R0, R2; EXIT", ["TLD"]),
        ("@P0 ACQBULK; STG.E [R2], R0; EXIT", ["STG"]),
        ("BRA 0x20; LDG.E R0, [R2]; LDS R0, [R2]; ACQBULK; BRA 0x10", []),
    ],
)
def test_the_search_follows_branches(code, touches):
    listing = "".join(f"  /*{SIZE * i:04x}*/ {line};\n" for i, line in enumerate(code.split("; ")))
    assert touches_before_the_wait(listing) == touches


@pytest.fixture(scope="module")
def kernels():
    if "90" not in _core.cuda_status()["architectures"].split(","):
        pytest.skip("needs a build for capability 9.0")
    tool = next(file.locate() for file in files("nvidia-cuda-cuobjdump") if file.name == "cuobjdump")
    dump = run(tool, "--dump-sass", _core.__file__, PATH=f"{tool.parent}:{os.environ['PATH']}")
    modules = [module for module in dump.split("code for sm_") if module.startswith("90")]
    listings = {listing.split()[0]: listing for module in modules for listing in module.split("Function : ")[1:]}
    assert any("HGMMA" in listing for listing in listings.values())
    return listings


def test_no_kernel_touches_memory_before_the_one_ahead_has_ended(kernels):
    assert {name: found for name, listing in kernels.items() if (found := touches_before_the_wait(listing))} == {}
    assert [name for name, listing in kernels.items() if WAIT not in listing or EARLY_TRIGGER in listing] == []


def test_the_stems_keep_their_operands_addresses_in_uniform_registers(kernels):
    """In a loop that it cannot count, ptxas moves each there anew, which costs a stem a tenth of its time."""
    stems = {name: listing for name, listing in kernels.items() if "4sm905sweep" in name}
    assert len(stems) == 3
    assert [name for name, listing in stems.items() if listing.count("R2UR") > listing.count("HGMMA")] == []
