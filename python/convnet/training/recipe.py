"""What a run is to do: the flags' defaults, under a net's [run] section or a checkpoint's flags, under those given."""

import argparse
import json
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from convnet._common.synonyms import likely_meant
from convnet.errors import CheckpointError, ConfigError
from convnet.training.flags import ALL_FLAGS, DEVICE_FLAGS, IMAGE_FLAGS, KEY_FLAGS, STEP_FLAGS, number

# A config file says how its net is trained. Which files are read and written, and on what device, is the user's to say.
_RECIPE_KEYS = (
    *("epochs", "mini", "drop-last", "test-freq", "test-one", "multiview-test", "views", "precision", "seed"),
    *("image-size", "inner-size", "crop-border", "held-out", "color-noise", "scalar-mean", "fit", "channels", "task"),
    *(flag.option[2:] for flag in (*IMAGE_FLAGS, *KEY_FLAGS, *STEP_FLAGS) if flag.option != "--set"),
    *("keep-best", "patience"),
)


def run_defaults(section: Mapping[str, tuple[str, str]]) -> dict[str, Any]:
    """The values of a net's [run] section, which has each key's text and place, under the flags' stored names."""
    flags = {flag.option[2:]: flag for flag in ALL_FLAGS}
    values = {}
    for key, (text, place) in section.items():
        if key in flags and key not in _RECIPE_KEYS:
            raise ConfigError(f"{place}: [run] cannot set '{key}'; give --{key} on the command line")
        if key not in flags:
            close = likely_meant(key, _RECIPE_KEYS)
            hint = f"did you mean '{close}'?" if close else f"the keys are {', '.join(_RECIPE_KEYS)}"
            raise ConfigError(f"{place}: [run] has the unknown key '{key}'; {hint}")
        values[flags[key].name] = flags[key].read(text, f"{place}: [run] {key}")
    return values


class Recipe(SimpleNamespace):
    """Every flag's value: as given now, or else as stored, or else its default. `given` names those given now."""

    def __init__(self, arguments: argparse.Namespace, stored: str = "") -> None:
        values = {flag.name: flag.default for flag in ALL_FLAGS} | _parse_stored(stored) | vars(arguments)
        super().__init__(**{**values, "given": set(vars(arguments))})

    def take_defaults(self, defaults: Mapping[str, Any]) -> None:
        vars(self).update({name: value for name, value in defaults.items() if name not in self.given})

    def typed(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.given}

    def given_options(self) -> set[str]:
        """As the keys of a [run] section."""
        return {flag.option[2:] for flag in ALL_FLAGS if flag.name in self.given}

    def device_options(self) -> dict[str, Any]:
        """As `Net` takes them."""
        return {flag.name: getattr(self, flag.name) for flag in DEVICE_FLAGS}

    def to_json(self) -> str:
        kept = [flag for flag in ALL_FLAGS if flag.stored and getattr(self, flag.name) is not None]
        return json.dumps(
            {flag.name: flag.show(getattr(self, flag.name)) for flag in kept}
            | {"extra": self.extra, "pixel_shift": self.pixel_shift, "own_preprocessing": self.own_preprocessing}
            | {"white": float(self.white), "run_section": self.run_section, "started_from": self.started_from}
            | {name: getattr(self, name) for name in ("untuned", "counted_weights") if getattr(self, name)}
        )


def _parse_stored(stored: str) -> dict[str, Any]:
    """Stored flags are text, and pass the same checks as typed ones.

    Some entries are not flags. From the originals' checkpoints, `extra` has the options of a user's fork, and
    `pixel_shift` is what cuda-convnet2's cifar provider added to every pixel by mistake. `own_preprocessing` marks a
    net that was given its preprocessing in Python, which a provider's must not replace. `white` is the
    value of a white pixel in the training data, or 0 if that was not pixels. `run_section` and `started_from` are the
    [run] section and --init-from as they were when the run started, if that is known. `untuned` has the layers' keys
    that flags have changed, as they were before, and `counted_weights` is what `balanced` came to.
    """
    try:
        texts = json.loads(stored or "{}")
        values = {
            flag.name: flag.parse(str(texts[flag.name])) for flag in ALL_FLAGS if flag.stored and flag.name in texts
        }
        return values | {
            "extra": dict(texts.get("extra", {})),
            "pixel_shift": number(texts.get("pixel_shift", 0)),
            "own_preprocessing": bool(texts.get("own_preprocessing")),
            "white": number(texts.get("white", 255)),
            "run_section": None if texts.get("run_section") is None else dict(texts["run_section"]),
            "started_from": texts.get("started_from"),
            "counted_weights": [number(weight) for weight in texts.get("counted_weights", ())],
            "untuned": {
                layer: {key: str(text) for key, text in keys.items()}
                for layer, keys in texts.get("untuned", {}).items()
            },
        }
    except (ValueError, TypeError, AttributeError, argparse.ArgumentTypeError) as error:
        raise CheckpointError(f"the checkpoint's stored flags are damaged: {error}") from None
