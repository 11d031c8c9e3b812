"""One nameless file for all the ranks of a machine, so that a large set takes its disk and its memory only once."""

import json
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import IO

from convnet import _core
from convnet._common.renamed import earlier_keywords


def _machine() -> str:
    """The same for processes that can see each other in /proc."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


@earlier_keywords(team="world")
def open_first_of_machine(own: IO[bytes], world: _core.ProcessGroup) -> IO[bytes] | None:
    """Every rank offers a file, and gets that of its machine's first rank to read. None if it has to write its own.

    Each keeps its own open until the process group has met again.
    """
    here = _machine()
    offer = json.dumps([here, f"/proc/{os.getpid()}/fd/{own.fileno()}", os.fstat(own.fileno()).st_ino])
    offers = [json.loads(world.text_of(rank, offer)) for rank in range(world.size)]
    first = next(rank for rank, (machine, _, _) in enumerate(offers) if machine == here)
    _, path, inode = offers[first]
    with suppress(OSError):
        if first != world.rank and Path(path).stat().st_ino == inode:
            return Path(path).open("rb")
    return None
