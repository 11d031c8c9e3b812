"""Reads from the environment which launcher started this process, and as which rank."""

import os
import sys
from dataclasses import dataclass

from convnet.errors import ConfigError

OWN = "convnet"
TORCHRUN = "torchrun"
SRUN = "srun"

# The variables of the size, the rank and the rank on this machine. The innermost launcher comes first, since srun
# can start torchrun or mpirun.
_VARIABLES = {
    OWN: ("CONVNET_RANKS", "CONVNET_RANK", "CONVNET_RANK"),
    TORCHRUN: ("WORLD_SIZE", "RANK", "LOCAL_RANK"),
    "mpirun": ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"),
    SRUN: ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"),
}


@dataclass(frozen=True)
class RankInfo:
    launcher: str
    size: int
    rank: int
    local_rank: int


def _number(name: str) -> int:
    if not os.environ[name].strip().isdecimal():
        raise ConfigError(f"{name} must be a whole number, not '{os.environ[name]}'")
    return int(os.environ[name])


def find_rank_info() -> RankInfo | None:
    """None for a process that trains by itself. CONVNET_PARALLEL=0 forces that, and 1 gives a lone rank a group."""
    wish = os.environ.get("CONVNET_PARALLEL", "")
    if wish not in ("", "0", "1"):
        raise ConfigError(f"CONVNET_PARALLEL must be 0 or 1, not '{wish}'")
    if wish == "0":
        return None
    for launcher, names in _VARIABLES.items():
        if all(name in os.environ for name in names):
            rank_info = RankInfo(launcher, *map(_number, names))
            if rank_info.rank >= rank_info.size:
                raise ConfigError(f"{names[1]}={rank_info.rank} must be below {names[0]}={rank_info.size}")
            return rank_info if rank_info.size > 1 or wish else None
    return RankInfo(OWN, 1, 0, 0) if wish else None


def writes_to_terminal() -> bool:
    """mpirun gives each rank a terminal for its output, even when its own goes to a file."""
    return sys.stdout.isatty() and _VARIABLES["mpirun"][0] not in os.environ
