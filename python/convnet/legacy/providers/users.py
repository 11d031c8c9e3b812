"""A user's own provider class, named as `module:Class`. It gives prepared matrices with one column a case."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from convnet import _core
from convnet._common.arguments import Array, native, whole
from convnet.data.pickles import text
from convnet.data.provider import Provider, ProviderOptions
from convnet.errors import DataError, Error
from convnet.legacy import compat
from convnet.legacy.init_functions import import_users_module


@contextmanager
def _blamed_on(name: str) -> Iterator[None]:
    """One message, with the line of the user's code that failed."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        trace = error.__traceback__
        while trace is not None and trace.tb_next is not None:
            trace = trace.tb_next
        place = (
            f" ({trace.tb_frame.f_code.co_filename}:{trace.tb_lineno})"
            if trace and not isinstance(error, ImportError | SyntaxError)
            else ""
        )
        raise DataError(f"the data provider {name} failed with {type(error).__name__}: {error}{place}") from error


def _is_originals(file: Path) -> bool:
    """The user's folder may hold the Python 2 modules themselves, or others of the same names."""
    return not file.is_file() or any(mark in file.read_bytes() for mark in (b"cPickle", b"class DataProvider"))


def _import_with_old_names(module: str) -> ModuleType:
    package = ModuleType("python_util")
    vars(package).update(data=compat, util=compat, __path__=[])
    names = {"python_util": package, "python_util.data": compat, "python_util.util": compat}
    names |= {name: compat for name in ("data", "util") if name != module and _is_originals(Path(f"{name}.py"))}
    added = [name for name in names if sys.modules.setdefault(name, names[name]) is names[name]]
    try:
        return import_users_module(module)
    finally:
        for name in added:
            del sys.modules[name]


class UsersProvider(Provider):
    def __init__(self, name: str, options: ProviderOptions) -> None:
        self._name = name
        flags = options.flags
        self._multiview = flags.multiview_test
        # A fork's own option can have the name of a flag of ours, and is not hidden by one that is unset.
        own = {name: value for name, value in flags.extra.items() if getattr(flags, name, None) is None}
        model = SimpleNamespace(**{**vars(flags), **own})
        shared = ("multiview_test", "inner_size", "color_noise", "scalar_mean", "minibatch_size", "crop_border")
        parameters = {"convnet": model, **{key: getattr(flags, key) for key in shared}}
        module_name, _, class_name = name.partition(":")
        with _blamed_on(name):
            module = _import_with_old_names(module_name)
            make = getattr(module, class_name, None) or compat.DataProvider.registered.get(class_name)
            if make is None:
                raise DataError(f"the module {module_name} has no provider called '{class_name}'")
            self._sources: dict[bool, Any] = {
                True: make(flags.data_path, flags.test_batch_range, 1, None, parameters, True)
            }
            if not flags.test_only:
                self._sources[False] = make(
                    flags.data_path, flags.train_batch_range, *options.next_position, parameters, False
                )
            source = self._sources[True]
            # Labels are written beside features even if no layer reads them.
            sizes = [source.get_data_dims(idx=index) for index in range(max(options.input_count, 2))]
            self.inputs = [[whole(size, "get_data_dims()", least=1, error=DataError)] for size in sizes]
            classes = source.get_num_classes() if hasattr(source, "get_num_classes") else 0
            names = [text(label) for label in self.meta().get("label_names", [])]
            self.class_names = names if len(names) == classes else [str(label) for label in range(classes)]

    def meta(self) -> dict[str, Any]:
        return dict(getattr(self._sources[True], "batch_meta", None) or {})

    def load(self, epoch: int, batch: int, test: bool) -> _core.Dataset:
        # A provider can only step on. Tests may skip batches; training never does.
        for _ in getattr(self._sources[test], "batch_range", None) or [batch]:
            number, data = self._next(test)
            if number == batch or not test:
                break
        return data

    def pictures(self, data: _core.Dataset) -> Array:
        with _blamed_on(self._name):
            columns = np.ascontiguousarray(data.input(0)[:, : self.inputs[0][0]].T)
            return np.asarray(self._sources[True].get_plottable_data(columns))

    def _next(self, test: bool) -> tuple[int, _core.Dataset]:
        with _blamed_on(self._name):
            _, number, matrices = self._sources[test].get_next_batch()
            views = self._views() if test and self._multiview else 1
            return number, _core.Dataset(
                [self._cases_first(m, i, views) for i, m in enumerate(matrices)], False, None, views
            )

    def _views(self) -> int:
        counts = [source.num_views for source in self._sources.values() if hasattr(source, "num_views")]
        if not counts:
            raise DataError(f"--multiview-test needs the attribute num_views of {self._name}")
        return whole(counts[0], "num_views", least=1, error=DataError)

    def _cases_first(self, matrix: Any, index: int, views: int) -> Array:
        """Always a copy, since a provider may fill the same buffer again."""
        array = native(np.transpose(matrix), f"matrix {index} of {self._name}")
        if array.ndim != 2 or len(array) % views != 0:
            raise DataError(
                f"matrix {index} of {self._name} has shape {array.shape[::-1]}, not (values, cases x {views} views)"
            )
        return np.concatenate(np.split(array, views), axis=1)
