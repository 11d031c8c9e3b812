"""The mean and the standard deviation of each channel."""

from itertools import islice

import numpy as np

from convnet import _core
from convnet._arguments import Array
from convnet.datasets.storage import case_runs


def channel_moments(images: Array, team: _core.Team) -> tuple[Array, Array]:
    """Each rank adds up its share. The deviation is 1 for a channel that never changes."""
    team.require_same([("images", str(images.shape))])
    origin = images[0, :, :1, :1].astype(np.float64)  # near the mean, so that the squares lose no digits
    totals = np.zeros((2, len(origin)))
    for run in islice(case_runs(images), team.rank, None, team.size):
        values = images[run] - origin
        totals += np.einsum("nchw->c", values), np.einsum("nchw,nchw->c", values, values)
    mean, mean_square = np.reshape(team.sum(totals.ravel().tolist()), totals.shape) / (images.size / len(origin))
    std = np.sqrt(np.maximum(mean_square - mean**2, 0))
    return origin.ravel() + mean, np.where(std > 0, std, 1)
