"""What a training step does beyond its layers' keys: averaging, clipping, mixing and layer-wise rates."""

from collections.abc import Mapping
from numbers import Real

from convnet import _core
from convnet.errors import ConfigError

# Of an option that is only switched on.
USUAL_VALUES = {"ema": 0.999, "mixup": 0.2, "cutmix": 1.0}


def _number(name: str, value: object) -> float:
    if isinstance(value, bool) and name in USUAL_VALUES:
        return USUAL_VALUES[name] if value else 0.0
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ConfigError(f"{name} must be a number, not {value!r}")
    return float(value)


def change_step_options(net: _core.Net, changes: Mapping[str, object]) -> None:
    """An option that is None stays as the net has it."""
    given = {name: _number(name, value) for name, value in changes.items() if value is not None}
    net.set_step_options(_core.StepOptions(**net.step_options().fields() | given))
