"""A file within an archive, which stands in for a path where an image is read."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal


@dataclass(frozen=True)
class Member:
    archive: Path
    name: str
    offset: int
    size: int

    def __str__(self) -> str:
        return f"{self.archive}/{self.name}"

    def open(self, _mode: Literal["rb"], /) -> IO[bytes]:
        with self.archive.open("rb") as file:
            return io.BytesIO(os.pread(file.fileno(), self.size, self.offset))


ImageFile = Path | Member
