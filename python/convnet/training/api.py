"""`convnet.train`."""

from collections.abc import Iterable
from typing import Any

from convnet._common.callbacks import Callback, checked
from convnet._common.config import PathLike
from convnet.net import Net


def train(
    layer_def: PathLike | None = None,
    data_path: PathLike | None = None,
    *,
    callbacks: Iterable[Callback] = (),
    verbose: bool = True,
    **flags: Any,
) -> Net:
    """Does what `convnet train` does, with the same bits, and returns the net.

    Each flag is a keyword, with underscores for its dashes: `epochs=5, random_flip=True, train_range="1-5"`. With none
    of `save_file`, `save_path` and `load_file`, nothing is saved. Each callback is called with an `Epoch` after every
    epoch, and can stop the run. `verbose=False` leaves out the log and the progress bar.
    """
    from convnet.training.calls import call  # on first use, which keeps `import convnet` quick

    return call({"layer_def": layer_def, "data_path": data_path, **flags}, checked(callbacks), verbose)
