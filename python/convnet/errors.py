"""The exceptions and warnings of the package."""


class Error(Exception):
    """The base of every error that convnet raises."""


class ConfigError(Error):
    """A config file, or an option of a net or a run, is wrong."""


class DataError(Error):
    """Data, weights or matrices do not suit what they were given to."""


class DeviceError(Error):
    """A device, its driver, its memory or one of its libraries is missing or has failed."""


class OutOfMemoryError(DeviceError):
    """A device has too little memory. Nothing is broken, so a smaller minibatch may be tried."""


class RankError(DeviceError):
    """Another rank has died or hangs. This process cannot train with the others again."""


class PeerError(Error):
    """Another rank has raised an error or was interrupted, and all have stopped at the same step."""


class CheckpointError(Error):
    """A checkpoint cannot be read or written."""


class DamageError(CheckpointError):
    """A checkpoint is not as it was written."""


class DivergenceError(Error):
    """A cost or a weight has become NaN or infinite in training."""


class ConfigWarning(UserWarning):
    """A config file has a key or a section that nothing reads."""


class CheckpointWarning(UserWarning):
    """A run's newest checkpoint is not the one that is used."""
