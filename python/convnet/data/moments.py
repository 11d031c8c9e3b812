"""The mean and the standard deviation of each channel."""

from itertools import islice

import numpy as np

from convnet import _core
from convnet._common.arguments import Array
from convnet._common.renamed import earlier_keywords
from convnet.data.storage import case_runs


@earlier_keywords(team="world")
def channel_moments(images: Array, world: _core.ProcessGroup) -> tuple[Array, Array]:
    """Each rank adds up its share. The deviation is 1 for a channel that never changes."""
    world.require_same([("images", str(images.shape))])
    origin = images[0, :, :1, :1].astype(np.float64)  # near the mean, so that the squares lose no digits
    totals = np.zeros((2, len(origin)))
    for run in islice(case_runs(images), world.rank, None, world.size):
        values = images[run] - origin
        totals += np.einsum("nchw->c", values), np.einsum("nchw,nchw->c", values, values)
    mean, mean_square = np.reshape(world.sum(totals.ravel().tolist()), totals.shape) / (images.size / len(origin))
    std = np.sqrt(np.maximum(mean_square - mean**2, 0))
    return origin.ravel() + mean, np.where(std > 0, std, 1)
