"""Data for a net, and the forms that it comes in. `convnet.open_data` is the way in."""

from convnet.data.dataset import Data, Dataset, to_core

__all__ = ["Data", "Dataset", "to_core"]
