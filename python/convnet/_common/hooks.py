"""Where the package calls on `legacy/` without importing it. `convnet.legacy.register` fills in all but the last."""

import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

from convnet import _core
from convnet._common.arguments import Array

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Hook(Generic[_Arguments, _Result]):
    """A function that is imported only when it is called, which keeps `import convnet` quick."""

    target: str  # module:function

    def __call__(self, *arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        result: _Result = pkgutil.resolve_name(self.target)(*arguments, **keywords)
        return result


# A checkpoint that is not a safetensors file.
read_old_checkpoint: Hook[[Path], _core.Snapshot] = Hook()
# From the kind of parameter, the call as the config has it, the layer, its input and the shape, to the first values.
call_init_function: Hook[[str, str, str, int, list[int]], Array] = Hook()
# From the value of --data-provider and the ProviderOptions to a Provider.
make_old_provider: Hook[[str, Any], Any] = Hook()
# The module of each command that is not in cli/.
commands: dict[str, str] = {}
# The module and name of each class whose objects a pickle may hold. They are read as dicts.
pickled_classes: set[tuple[str, str]] = set()
# Stands in for the exporter's `add_layer`, once a program has imported the table of translations and so may change it.
export_layer: Callable[..., Any] | None = None
