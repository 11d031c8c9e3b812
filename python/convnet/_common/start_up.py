"""While the command is still importing the package, Ctrl-C ends it at once, with no traceback."""

import os
import signal
import sys


def _is_the_command() -> bool:
    program = sys.argv[0] if getattr(sys, "argv", None) else ""
    if program == "-m":  # until the module has been found
        return sys.orig_argv[-len(sys.argv)] in ("convnet", "-mconvnet")
    return os.path.basename(program) == "convnet"  # noqa: PTH119 (pathlib is slow to import)


_is_abrupt = _is_the_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler
if _is_abrupt:
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def end() -> None:
    """From here on, Ctrl-C raises KeyboardInterrupt again."""
    if _is_abrupt and signal.getsignal(signal.SIGINT) is signal.SIG_DFL:
        signal.signal(signal.SIGINT, signal.default_int_handler)
