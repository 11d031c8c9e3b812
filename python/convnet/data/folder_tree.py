"""The image files beneath a folder, from the folders' entries alone: no file is opened or asked its status."""

from __future__ import annotations

import os
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from pathlib import Path

from convnet.data.formats import image_suffixes
from convnet.errors import DataError

# What systems, file servers and tools leave among a user's files. In lower case.
_HIDDEN_PREFIXES = (".", "__macosx", "@eadir")
_SYSTEM_NAMES = {
    *("$recycle.bin", "recycler", "system volume information", "found.000", "thumbs.db", "desktop.ini"),
    *("lost+found", "__pycache__", "network trash folder", "temporary items", "icon\r"),
    *("#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb"),
}
_MOST_NAMED = 4


def is_visible(name: str) -> bool:
    lower = name.lower()
    return not lower.startswith(_HIDDEN_PREFIXES) and lower not in _SYSTEM_NAMES


def plain_text(name: str) -> str:
    """macOS spells accents in another way, and a name need not be UTF-8 at all."""
    return name if name.isascii() else unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def some_of(names: Sequence[object]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(map(str, names[:_MOST_NAMED])) + more


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


@dataclass(eq=False)
class Folder:
    path: Path
    is_link: bool = False
    images: list[str] = field(default_factory=list)  # names, in order
    folders: list[Folder] = field(default_factory=list)
    others: list[str] = field(default_factory=list)  # files without an image's suffix
    hidden: list[str] = field(default_factory=list)

    @cached_property
    def name(self) -> str:
        return plain_text(self.path.name)

    @cached_property
    def count(self) -> int:
        """Of the images at any depth."""
        return len(self.images) + sum(folder.count for folder in self.folders)

    @cached_property
    def filled(self) -> list[Folder]:
        """Its folders that hold images."""
        return [folder for folder in self.folders if folder.count]

    def all_folders(self) -> Iterator[Folder]:
        yield self
        for folder in self.folders:
            yield from folder.all_folders()

    def all_images(self, follow_links: bool = True) -> list[str]:
        """At any depth, relative to this folder, and in the order of their paths."""
        if not self.filled:
            return self.images
        entries = [(name, [name]) for name in self.images]
        for folder in self.filled:
            if follow_links or not folder.is_link:
                name = folder.path.name
                entries.append((name, [f"{name}/{image}" for image in folder.all_images(follow_links)]))
        return [image for _, images in sorted(entries, key=itemgetter(0)) for image in images]


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def walk(path: Path) -> Folder:
    """Links are followed, unless they lead back up."""
    suffixes, seen = image_suffixes(), {_identity(path): path}

    def read(folder: Folder, above: set[tuple[int, int]]) -> Folder:
        with os.scandir(folder.path) as entries:
            for entry in entries:
                name = entry.name
                is_image = name[name.rfind(".") :].lower() in suffixes
                if not is_visible(name):
                    folder.hidden.append(name)
                elif entry.is_dir(follow_symlinks=not is_image):  # which asks only of links
                    folder.folders.append(Folder(folder.path / name, entry.is_symlink()))
                else:
                    (folder.images if is_image else folder.others).append(name)
        folder.images.sort()
        folder.others.sort()
        found, folder.folders = sorted(folder.folders, key=lambda inner: inner.path.name), []
        for inner in found:
            identity = _identity(inner.path)
            if identity in above:
                warnings.warn(f"{inner.path} is passed over: it links back to a folder above it", stacklevel=1)
                continue
            folder.folders.append(read(inner, above | {identity}))
            if (first := seen.setdefault(identity, inner.path)) != inner.path and inner.images:
                warnings.warn(f"{inner.path} and {first} are one folder, so its images count twice", stacklevel=1)
        return folder

    try:
        real = path.resolve()
        return read(Folder(path), set(map(_identity, (real, *real.parents))))
    except OSError as error:
        raise DataError(f"cannot read {error.filename or path}: {error.strerror}") from None


def image_files(path: Path) -> list[Path]:
    """At any depth, in order."""
    tree = walk(path)
    warn_of_other_files(tree.all_folders())
    return [path / name for name in tree.all_images()]


# What lies beside images without being one. Any other file may be a picture that we cannot read.
_COMPANIONS = {
    *("txt", "md", "rst", "pdf", "html", "csv", "tsv", "xls", "xlsx", "json", "jsonl", "xml", "yaml", "yml", "xmp"),
    *("aae", "db", "ini", "cfg", "log", "cache", "py", "ipynb", "sh", "url", "lnk", "license", "licence", "readme"),
    *("safetensors", "onnx", "tfw", "pgw", "jgw", "prj", "ovr"),
}


def warn_of_other_files(folders: Iterator[Folder] | Sequence[Folder]) -> None:
    files = [
        f"{folder.path}/{name}"
        for folder in folders
        for name in folder.others
        if name.rpartition(".")[2].lower() not in _COMPANIONS
    ]
    if files:
        suffixes = sorted({Path(file).suffix.lower() or "none" for file in files})
        warnings.warn(
            f"passed over {counted(len(files), 'file')} with a suffix that this Pillow does not read "
            f"({some_of(suffixes)}): {some_of(files)}",
            stacklevel=1,
        )
