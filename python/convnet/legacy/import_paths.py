"""Keeps the import paths of earlier releases working. Nothing is imported until one of them is asked for."""

import importlib
import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _moved(old: str, new: str, modules: str) -> dict[str, str]:
    return {f"{old}.{module}": f"{new}.{module}" for module in modules.split()}


# From each old module to the one that has its names now. All are within `convnet`.
MODULES = {
    "cli.make_data": "legacy.make_data.command",
    **_moved("cli", "training", "flags gradient_check log metrics outputs run_setup"),
    "cli.signals": "_common.signals",
    "compat": "legacy.compat",
    "datasets": "data",
    **_moved(
        "datasets", "data", "arrays cases cifar downloads folders idx image_files moments npz recognition storage"
    ),
    "export": "interop.export",
    **_moved("export", "interop.export", "builder model"),
    **{f"export.{module}": "legacy.export" for module in ("layer", "neurons", "translations", "windows")},
    "labelled_images": "data.labelled_images",
    "make_data": "legacy.make_data",
    **_moved("make_data", "legacy.make_data", "pictures sources"),
    "preprocessing": "data.preprocessing",
    "pretrained": "interop.pretrained",
    "providers": "legacy.providers",
    **_moved("providers", "legacy.providers", "cifar decoding dummy image registry users"),
    "providers.base": "legacy.providers.batch_folder",
    "providers.recognised": "data.recognised",
    "ranks": "distributed",
    **_moved("ranks", "distributed", "joining launchers machine_file supervisor"),
    "ranks.boards": "distributed.stores",
}

# The names that did not go with their old module, or not as they were.
NAMES = {
    "cli.flags": {"Settings": "training.recipe:Recipe", "run_defaults": "training.recipe:run_defaults"},
    "providers.base": {
        "Fields": "data.pickles:Fields",
        "Provider": "data.provider:Provider",
        "ProviderOptions": "data.provider:ProviderOptions",
    },
    "providers.registry": {
        "RECOGNISED": "data.recognised:RECOGNISED",
        "make_provider": "data.recognised:make_provider",
    },
    "ranks.boards": {
        "Board": "distributed.stores:RendezvousStore",
        "FolderBoard": "distributed.stores:FolderStore",
        "LoneBoard": "distributed.stores:LoneStore",
        "TorchBoard": "distributed.stores:TorchStore",
        "open_board": "distributed.stores:open_store",
    },
    "ranks.launchers": {
        "Place": "distributed.launchers:RankInfo",
        "find_place": "distributed.launchers:find_rank_info",
    },
}


def _load(path: str) -> ModuleType:
    return importlib.import_module(f".{path}", "convnet")


def _is_package(old: str) -> bool:
    return any(path.startswith(f"{old}.") for path in MODULES)


def _old_attribute(old: str, name: str) -> Any:
    """The `__getattr__` of the module `old`, which is empty for `convnet` itself."""
    if (child := f"{old}.{name}".lstrip(".")) in MODULES:
        return _load(child)
    if name in NAMES.get(old, {}):
        module, _, new_name = NAMES[old][name].partition(":")
        return getattr(_load(module), new_name)
    if old in MODULES and not name.startswith("__"):
        return getattr(_load(MODULES[old]), name)
    raise AttributeError(f"module '{f'convnet.{old}'.rstrip('.')}' has no attribute '{name}'")


class _OldPaths:
    """A finder and loader for `sys.meta_path`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        if package != "convnet" or old not in MODULES:
            return None
        return ModuleSpec(name, self, is_package=_is_package(old))  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("convnet.")
        new = _load(MODULES[old])
        if old not in NAMES and not _is_package(old):
            sys.modules[module.__name__] = new
            return
        # A module of its own, so that the new one gains no old names, and no file is run again under an old path.
        names = [*NAMES.get(old, {}), *(name for name in vars(new) if not name.startswith("_"))]
        vars(module).update(__doc__=new.__doc__, __all__=names, __getattr__=partial(_old_attribute, old))


def install() -> None:
    # First, or a folder that an upgrade has left behind would pass for a namespace package.
    sys.meta_path.insert(0, _OldPaths())
    vars(sys.modules["convnet"])["__getattr__"] = partial(_old_attribute, "")
