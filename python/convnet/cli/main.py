"""Picks the command, and turns errors into one message and an exit status."""

import argparse
import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import convnet
from convnet._common import hooks, start_up
from convnet._common.progress import printable
from convnet._common.signals import Stopped, stopping_gently
from convnet._common.synonyms import likely_meant
from convnet.distributed import joining

_COMMANDS = {
    "demo": "train a small net on real images, with no download",
    "train": "train a net, or go on with one; flags with no command mean this",
    "test": "measure a checkpoint's errors",
    "predict": "print the classes or values of image files, or write their masks",
    "check-data": "say what a data set is taken for, and what is odd about it",
    "import": "write a model of timm or torchvision as a config and weights",
    "export": "write a checkpoint's net as an ONNX model",
    "describe": "list a net's layers, shapes, parameters and FLOPs",
    "show": "plot a checkpoint's costs, filters, predictions or confusion matrix",
    "make-data": "write JPEG batches from class folders or the ILSVRC archives",
    "bench": "time textures against restrict pointers, convolutions, or whole nets",
    "doctor": "report the GPUs, the build, and what will run where",
}

_LATER_FLAGS = (
    *(
        "fit",
        "image_channels",
        "label_table",
        "target_columns",
        "task",
        "ignore_label",
        "random_turn",
        "auto_augment",
        "augment_strength",
    ),
    *("optimizer", "lr", "wd", "smoothing", "class_weights", "accumulate", "freeze", "assignments"),
    *("ema", "clip", "mixup", "cutmix", "layer_decay", "head_rate", "recipe", "keep_best", "patience", "keep_last"),
    *("sync_batch_norm", "save_minutes"),
)

USER_ERROR = 2
DIVERGED = 1
KILLED_BY = 128  # plus the signal's number, as shells report it
INTERRUPTED = KILLED_BY + signal.SIGINT
PIPE_CLOSED = KILLED_BY + signal.SIGPIPE


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: -"):
            flag = message.split()[2].partition("=")[0]
            options = {option.lstrip("-"): option for option in self._option_string_actions}
            if match := likely_meant(flag.lstrip("-"), options):  # the dashes are no likeness
                message += f"; did you mean {options[match]}?"
        raise convnet.ConfigError(f"{message} (see '{self.prog} --help')")

    def _get_option_tuples(self, option_string: str) -> Any:
        """A prefix that was unique keeps its meaning when flags are added."""
        matches = super()._get_option_tuples(option_string)
        return [match for match in matches if match[0].dest not in _LATER_FLAGS] or matches


def _overview() -> str:
    commands = "\n".join(f"  {name:<10} {summary}" for name, summary in _COMMANDS.items())
    return f"usage: convnet COMMAND [FLAGS]\n\n{convnet.__doc__}\n\n{commands}\n\nEach command takes --help."


def _dispatch(words: list[str]) -> int:
    if not words or words[0] in ("-h", "--help", "help", "--version"):
        print(f"convnet {convnet.__version__}" if words[:1] == ["--version"] else _overview())
        return 0
    command = "train" if words[0].startswith("-") else words.pop(0)
    if command not in _COMMANDS:
        raise convnet.ConfigError(f"unknown command '{command}'; the commands are {', '.join(_COMMANDS)}")
    module = importlib.import_module(hooks.commands.get(command, f"convnet.cli.{command.replace('-', '_')}"))
    parser = _Parser(prog=f"convnet {command}", description=module.__doc__)
    module.add_arguments(parser)
    arguments = parser.parse_intermixed_args(words)
    if command == "train":
        arguments.words = words  # for the ranks that it may start
    return int(module.run(arguments) or 0)


def _report(kind: str, message: object) -> None:
    try:
        sys.stdout.flush()
    except OSError:  # a full disk, or a terminal that is gone
        _drop_output()
    with suppress(OSError):
        world = joining.current()
        speaker = f"convnet (rank {world.rank})" if world is not None and world.size > 1 else "convnet"
        sys.stderr.write(f"{speaker}: {kind}: {printable(str(message))}\n")  # in one piece, among the ranks' output


def _drop_output() -> None:
    """Or Python's last flush would complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _report("warning", message)


def main(argv: Sequence[str] | None = None) -> int:
    status = _run(argv)
    if status != 0 and joining.current() is not None:
        # An orderly exit could wait for ever, for a rank that is gone or for kernels that wait for one.
        with suppress(OSError):
            sys.stderr.flush()
            sys.stdout.flush()
        os._exit(status)
    return status


def _run(argv: Sequence[str] | None) -> int:
    try:
        with warnings.catch_warnings(), stopping_gently():
            start_up.end()
            if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
                sys.stdout.reconfigure(errors="backslashreplace")
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = _show_warning
            status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        return status
    except convnet.Error as error:
        _report("error", error)
        return DIVERGED if isinstance(error, convnet.DivergenceError) else USER_ERROR
    except BrokenPipeError:
        _drop_output()
        return PIPE_CLOSED
    except OSError as error:
        _report("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        return USER_ERROR
    except MemoryError:
        _report("error", "the CPU is out of memory")
        return USER_ERROR
    except Stopped as stop:
        _report("stopped", stop.signal.name)
        return KILLED_BY + stop.signal
    except (KeyboardInterrupt, ImportError) as error:
        # An extension module turns Ctrl-C during its start into an ImportError.
        if not any(isinstance(cause, KeyboardInterrupt) for cause in (error, error.__cause__, error.__context__)):
            raise
        print("\nconvnet: interrupted", file=sys.stderr)
        return INTERRUPTED
