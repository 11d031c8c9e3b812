"""The past: the originals' providers, checkpoints and init functions, and the import paths of earlier releases.

It may use the rest of the package. The rest knows only `register`, and reaches it through `_common/hooks.py`.
"""

from convnet._common import hooks
from convnet.legacy import import_paths

# What the originals' checkpoints keep their flags in.
_OPTION_PARSERS = [f"{kind}OptionParser" for kind in ("List", "Integer", "Boolean", "String", "Float", "Range")]
_OPTION_CLASSES = ["OptionsParser", "Option", "OptionExpression", *_OPTION_PARSERS]


def register() -> None:
    hooks.read_old_checkpoint.target = "convnet.legacy.checkpoints:read_old_checkpoint"
    hooks.call_init_function.target = "convnet.legacy.init_functions:call_init_function"
    hooks.make_old_provider.target = "convnet.legacy.providers.registry:make_old_provider"
    hooks.commands["make-data"] = "convnet.legacy.make_data.command"
    for module in ("options", "python_util.options"):
        hooks.pickled_classes.update((module, name) for name in _OPTION_CLASSES)
    import_paths.install()
