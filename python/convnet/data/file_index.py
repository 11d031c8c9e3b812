"""Finds an image file by its name as a table has it."""

from collections.abc import Sequence
from pathlib import Path

from convnet.data.class_names import as_number
from convnet.data.folder_tree import plain_text
from convnet.data.formats import image_suffixes


class FileIndex:
    """A name may lack its suffix and its folders, or have more folders in front, as a path of another machine does."""

    def __init__(self, root: Path, names: Sequence[str]) -> None:
        self.root, self.names = root, names
        self._suffixes = image_suffixes()
        self._by_stem: dict[str | int, list[str]] = {}
        for name in names:
            self._by_stem.setdefault(self._key(plain_text(name.rpartition("/")[2]).rpartition(".")[0]), []).append(name)
        self._by_path: dict[str, list[str]] | None = None

    @staticmethod
    def _key(stem: str) -> str | int:
        """Spreadsheets drop the zeros in front of a number."""
        return stem.casefold() if stem[:1].isalpha() or (number := as_number(stem)) is None else number

    def has_suffix(self, cell: str) -> bool:
        return cell[cell.rfind(".") :].lower() in self._suffixes

    def _in_folder(self, folder: str, stem: str) -> list[str]:
        """Where many folders use the same names."""
        if self._by_path is None:
            self._by_path = {}
            for name in self.names:
                *folders, own = plain_text(name).split("/")
                path = f"{''.join(folders[-1:]).casefold()}/{self._key(own.rpartition('.')[0])}"
                self._by_path.setdefault(path, []).append(name)
        return self._by_path.get(f"{folder.casefold()}/{self._key(stem)}", [])

    def find(self, cell: str) -> list[str]:
        """The files that it fits best, relative to the root."""
        folders, name = list[str](), cell
        if "/" in cell or "\\" in cell:
            *folders, name = [part for part in cell.replace("\\", "/").split("/") if part not in ("", ".")] or [""]
        stem = name.rpartition(".")[0] if self.has_suffix(name) else name
        found = self._by_stem.get(self._key(stem), []) if stem else []
        if not folders and len(found) < 2:
            return found
        if folders and len(found) > 1:
            found = self._in_folder(folders[-1], stem) or [file for file in found if "/" not in file]
        is_foreign = cell.startswith(("/", "\\", "~", "..")) or ":" in cell
        ranks = {}
        for file in found:
            *own_folders, own = plain_text(file).split("/")
            shared = [a.casefold() == b.casefold() for a, b in zip(folders[::-1], own_folders[::-1], strict=False)]
            # cat/1.jpg is not dog/1.jpg, but a path of another machine may lead anywhere.
            if all(shared) or (is_foreign and len(found) == 1):
                ranks[file] = (
                    sum(shared),
                    own == name,
                    own.rpartition(".")[0] == stem,
                    own.casefold() == name.casefold(),
                )
        best = max(ranks.values(), default=None)
        return [file for file, rank in ranks.items() if rank == best]
