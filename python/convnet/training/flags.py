"""The flags of a run: cuda-convnet's, cuda-convnet2's and ours. Each is also a keyword of `convnet.train`."""

import argparse
import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from convnet import _core
from convnet._common.arguments import LARGEST_IMAGE_SIDE, LARGEST_INT, MOST_CHANNELS
from convnet._common.sizes import Size, size_text
from convnet._common.step_options import USUAL_VALUES
from convnet.data.preprocessing import POLICIES
from convnet.data.record import FITS
from convnet.data.streamed import DECODERS
from convnet.data.tasks import KINDS
from convnet.errors import ConfigError

MOST_BATCHES = 1_000_000
BALANCED = "balanced"
FINE_TUNE = "fine-tune"


def counting(least: int, most: int = LARGEST_INT) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"\s*[-+]?\d{1,20}\s*", text) or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least} to {most}, not '{text}'")
        return int(text)

    return parse


def size(least: int, most: int = LARGEST_INT) -> Callable[[str], Size]:
    def parse(text: str) -> Size:
        sides = re.split("[xX\N{MULTIPLICATION SIGN}]", text, maxsplit=1)
        height, width = (counting(max(least, len(sides) - 1), most)(side) for side in (sides[0], sides[-1]))
        return height if height == width else (height, width)

    return parse


def number(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


def share(text: str) -> float:
    if not 0 <= (value := number(text)) <= 1:
        raise argparse.ArgumentTypeError(f"expected a number from 0 to 1, not '{text}'")
    return value


def amount(text: str) -> float:
    if (value := number(text)) < 0:
        raise argparse.ArgumentTypeError(f"expected a number from 0 up, not '{text}'")
    return value


def above_zero(parse: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if (value := parse(text)) <= 0:
            raise argparse.ArgumentTypeError(f"expected a number above 0, not '{text}'")
        return value

    return positive_number


def rate(text: str) -> str:
    """A schedule is checked where a layer takes it."""
    return text.strip() if "[" in text else str(above_zero(number)(text))


def class_weights(text: str) -> str:
    if (word := text.strip().lower()) in (BALANCED, "none", ""):
        return word if word == BALANCED else ""
    try:
        return ",".join(str(amount(item)) for item in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected {BALANCED}, none or a number for each class, not '{text}'"
        ) from None


def assignments(text: str) -> list[str]:
    """One a line, since a value may hold commas."""
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    for line in lines:
        if not re.match(r"[^=]+\.[^=.]+=", line):
            raise argparse.ArgumentTypeError(f"expected LAYER.KEY=VALUE, such as conv1.epsW=0.01, not '{line}'")
    return lines


def numbers(text: str) -> list[float]:
    return [number(item) for item in text.split(",")]


def switch(text: str) -> bool:
    if text.lower() not in ("0", "1", "true", "false", "yes", "no", "on", "off"):
        raise argparse.ArgumentTypeError(f"expected 0 or 1, not '{text}'")
    return text.lower() in ("1", "true", "yes", "on")


def batch_range(text: str) -> list[int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", text)
    batches = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
    if not 0 < len(batches) <= MOST_BATCHES:
        raise argparse.ArgumentTypeError(f"expected a batch number or a range such as 1-5, not '{text}'")
    return list(batches)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def gpu_list(text: str) -> list[int]:
    return [counting(-1, 1023)(item) for item in text.split(",")]


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise argparse.ArgumentTypeError(f"expected one of {', '.join(choices)}, not '{text}'")
        return text

    return parse


@dataclass(frozen=True)
class Flag:
    option: str
    name: str  # as the originals stored it, and as users' providers read it
    parse: Callable[[str], Any]
    default: Any
    help: str
    stored: bool = True  # in checkpoints, as the base for a resumed run
    alone: Any = None  # if set, the flag needs no value, and then has this one
    repeats: bool = False  # each time adds to its list

    @property
    def keyword(self) -> str:
        return self.option[2:].replace("-", "_")

    def read(self, text: str, where: str) -> Any:
        """For text that argparse has not seen."""
        try:
            return self.parse(text)
        except argparse.ArgumentTypeError as error:
            raise ConfigError(f"{where}: {error}") from None
        except ValueError:
            raise ConfigError(f"{where}: expected finite numbers, not '{text}'") from None

    def from_argument(self, text: str) -> Any:
        """argparse would name our function in its message."""
        try:
            return self.parse(text)
        except ValueError:
            example = "numbers such as 0.5,0.4,0.4" if self.parse is numbers else "a finite number such as 0.5"
            raise argparse.ArgumentTypeError(f"expected {example}, not '{text}'") from None

    def show(self, value: Any) -> str:
        """As it would be typed."""
        if value is None or value == []:
            return ""
        if self.parse is batch_range:
            return f"{value[0]}-{value[-1]}"
        if self.parse is assignments:
            return "\n".join(value)
        if isinstance(value, tuple):
            return size_text(value)
        return (
            ",".join(map(str, value)) if isinstance(value, list) else str(int(value) if self.parse is switch else value)
        )


DEVICE_FLAGS = [
    Flag("--device", "device", str, "auto", "auto, cpu, cuda or cuda:N", stored=False),
    Flag("--precision", "precision", one_of("auto", "bf16", "fp32", "fp64"), "auto", "auto, bf16, fp32 or fp64"),
    Flag("--backend", "backend", str, "auto", "of convolutions: auto, cpu, simt, sm80 or sm90", stored=False),
    Flag("--read-path", "read_path", str, "auto", "auto, texture or restrict", stored=False),
]
SEED_FLAG = Flag(
    "--seed", "seed", counting(0, 2**64 - 1), None, "of weights, crops and dropout; by default 0", stored=False
)
CONFIG_FLAGS = [
    Flag("--layer-def", "layer_def", str, None, "definition file, a net that ships, timm/NAME or torchvision/NAME"),
    Flag("--layer-params", "layer_params", str, None, "parameter file; it is read again on resuming"),
    Flag("--layer-path", "layer_path", str, "", "folder of those two files"),
    Flag(
        "--dialect",
        "dialect",
        one_of("v1", "v2", "v3"),
        None,
        "v1, v2 or v3, in place of the detected one",
        stored=False,
    ),
    Flag("--strict", "strict", switch, False, "refuse keys that nothing reads", stored=False),
]
DATA_FLAGS = [
    Flag("--data-path", "data_path", str, None, "class folders, CIFAR, IDX or .npz files, a set's name, or batches"),
    Flag(
        "--data-provider",
        "dp_type",
        str,
        None,
        "auto (the default), cifar, cifar-cropped, image, dummy-lr-N or module:Class",
    ),
    Flag("--labels", "label_table", str, "", "CSV or TSV file with a row for each image of --data-path"),
    Flag("--target", "target_columns", names, [], "its column, or columns, to learn", repeats=True),
    Flag("--task", "task", one_of("auto", *KINDS), "auto", f"auto, {', '.join(KINDS[:-1])} or {KINDS[-1]}"),
    Flag(
        "--ignore-label",
        "ignore_label",
        str,
        "auto",
        "what masks hold where pixels do not count: a number, #rrggbb, none or auto",
    ),
    Flag("--train-range", "train_batch_range", batch_range, None, "training batches, such as 1-5"),
    Flag("--test-range", "test_batch_range", batch_range, None, "test batches"),
    Flag("--inner-size", "inner_size", size(0), 0, "side of the crop, or HxW; 0 for the whole image"),
    Flag("--crop-border", "crop_border", counting(0), 4, "border that cifar-cropped leaves out"),
    Flag("--color-noise", "color_noise", number, 0.0, "strength of the image provider's colour noise"),
    Flag("--scalar-mean", "scalar_mean", number, -1.0, "a constant to subtract; negative for none"),
    Flag("--multiview-test", "multiview_test", switch, False, "average predictions over the provider's views"),
    Flag("--logreg-name", "logreg_name", str, "", "the cost whose predictions --test-out writes"),
    Flag(
        "--image-size", "image_size", size(1, LARGEST_IMAGE_SIDE), None, "side, or HxW, that image files are brought to"
    ),
    Flag("--held-out", "held_out", share, 0.1, "share of the cases to validate on, if the data has no such part"),
    Flag("--skip-broken", "skip_broken", switch, False, "warn of a broken image or a label out of range, and go on"),
    Flag("--stream", "stream", switch, None, "decode image files as they are needed; by default if they are many"),
    Flag("--decoder", "decoder", one_of(*DECODERS), "auto", "of streamed JPEG files: auto, hardware, hybrid or host"),
    Flag("--views", "views", one_of("ten", "mirror", "shifts"), None, "of --multiview-test: ten, mirror or shifts"),
    Flag("--mini", "minibatch_size", counting(1), 128, "cases in a minibatch"),
    Flag("--gpu", "gpu", gpu_list, None, "CUDA device numbers; training starts a rank on each", stored=False),
]
# A run fixes these when it starts.
FORM_FLAGS = [
    Flag("--fit", "fit", one_of(*FITS), None, "how files come to --image-size: crop (for classes), pad or stretch"),
    Flag(
        "--channels",
        "image_channels",
        counting(1, MOST_CHANNELS),
        None,
        "1 for grey; by default 3, or the files' bands",
    ),
]
IMAGE_FLAGS = [
    Flag("--mean", "mean", numbers, None, "of each channel, for pixels from 0 to 1; by default the data's"),
    Flag("--std", "std", numbers, None, "likewise, the deviation to divide by"),
    Flag("--random-crop", "random_crop", switch, None, "train on crops from random places"),
    Flag("--random-flip", "random_flip", switch, None, "mirror training images at random"),
    Flag("--alternate-flip", "alternate_flip", switch, None, "mirror each training image in every other epoch"),
    Flag("--random-resize", "random_resize", share, None, "train on resized crops of at least this share of the area"),
    Flag("--random-shift", "random_shift", counting(0), None, "shift training images by up to this many pixels"),
    Flag("--cutout", "cutout", counting(0), None, "side of a square to blank in each training image"),
    Flag("--brightness", "brightness", number, None, "strength of the jitter in brightness"),
    Flag("--contrast", "contrast", number, None, "likewise in contrast"),
    Flag("--saturation", "saturation", number, None, "likewise in saturation"),
    Flag("--random-turn", "random_turn", switch, None, "mirror training images both ways, and turn square ones"),
    Flag(
        "--auto-augment",
        "auto_augment",
        one_of(*POLICIES),
        None,
        "trivial (TrivialAugment), rand (RandAugment) or none",
        alone="trivial",
    ),
    Flag(
        "--augment-strength",
        "augment_strength",
        share,
        None,
        "share of its ranges; by default 1 for trivial and 0.3 for rand",
    ),
]
# These change the layers' keys.
KEY_FLAGS = [
    Flag("--optimizer", "optimizer", one_of("sgd", "nesterov", "adamw", "muon"), None, "sgd, nesterov, adamw or muon"),
    Flag("--lr", "lr", rate, None, "the base of the layers' rates, which keep their ratios; or a schedule for all"),
    Flag("--wd", "wd", amount, None, "weight decay of every weight matrix"),
    Flag("--smoothing", "smoothing", share, None, "label smoothing"),
    Flag("--class-weights", "class_weights", class_weights, None, f"{BALANCED}, none, or a number for each class"),
    Flag("--accumulate", "accumulate", counting(1, 10_000), None, "minibatches whose gradients make one update"),
    Flag("--freeze", "freeze", names, None, "layers that do not learn, as names or shell patterns", repeats=True),
    Flag("--sync-batch-norm", "sync_batch_norm", switch, None, "ranks normalise by the moments of all their cases"),
    Flag("--set", "assignments", assignments, None, "LAYER.KEY=VALUE, where LAYER may be a pattern", repeats=True),
]
# These are the fields of _core.StepOptions.
STEP_FLAGS = [
    Flag(
        "--ema",
        "ema",
        share,
        None,
        "test and predict with a moving average of the weights; its decay",
        alone=USUAL_VALUES["ema"],
    ),
    Flag("--clip", "clip", amount, None, "limit of the L2 norm of all gradients together; 0 for none"),
    Flag(
        "--mixup",
        "mixup",
        amount,
        None,
        "blend pairs of training cases; the alpha of their shares",
        alone=USUAL_VALUES["mixup"],
    ),
    Flag(
        "--cutmix",
        "cutmix",
        amount,
        None,
        "paste a box of another case into each; likewise",
        alone=USUAL_VALUES["cutmix"],
    ),
    Flag(
        "--layer-decay",
        "layer_decay",
        above_zero(share),
        None,
        "rates fall by this factor for each twelfth of the net's depth",
    ),
    Flag("--head-rate", "head_rate", above_zero(number), None, "factor of the rates of the last layer with weights"),
]
CHOICE_FLAGS = [
    Flag(
        "--recipe",
        "recipe",
        one_of("auto", FINE_TUNE, "net"),
        None,
        f"whose defaults: {FINE_TUNE}, net, or auto, which fine-tunes trained weights unless the net is your own file",
    ),
    Flag(
        "--keep-best", "keep_best", switch, None, "keep the net of the best test too, which the folder then stands for"
    ),
    Flag("--patience", "patience", counting(0), None, "stop after this many tests without a better one; 0 for never"),
    Flag("--keep-last", "keep_last", counting(1), 2, "checkpoints to keep"),
    Flag(
        "--save-minutes",
        "save_minutes",
        amount,
        _core.default_save_minutes,
        "also save once so many have passed with no save; 0 for never",
    ),
]
METRIC_FLAGS = [
    Flag("--metrics", "metrics", str, "", "append the costs to this file, as lines of JSON", stored=False),
    Flag("--tensorboard", "tensorboard", str, "", "folder for TensorBoard's event files", stored=False),
]
OUTPUT_FLAGS = [
    Flag("--test-out", "test_out", str, "", "folder for the test batches' predictions", stored=False),
    Flag(
        "--write-features", "write_features", str, "", "write this layer's outputs for the test batches", stored=False
    ),
    Flag("--feature-path", "feature_path", str, "", "folder for them", stored=False),
]
RUN_FLAGS = [
    Flag("--load-file", "load_file", str, "", "checkpoint, or folder of one, to go on from", stored=False),
    Flag(
        "--init-from",
        "init_from",
        str,
        "",
        "checkpoint, safetensors file or Hugging Face name with weights to start from",
        stored=False,
    ),
    Flag("--save-path", "save_path", str, None, "parent of a new checkpoint folder"),
    Flag(
        "--save-file",
        "save_file_override",
        str,
        None,
        "checkpoint folder; the run resumes if it holds one",
        stored=False,
    ),
    Flag("--epochs", "num_epochs", counting(0), 50000, "the last epoch, and the length of the schedules"),
    Flag("--drop-last", "drop_last", switch, False, "leave out each batch's last minibatch if it is short"),
    Flag(
        "--test-freq",
        "testing_freq",
        counting(1),
        None,
        "training batches between tests and saves; by default an epoch, and with a provider 57, in v1 50",
    ),
    Flag("--test-one", "test_one", switch, True, "each test takes one test batch in turn, and not all"),
    Flag("--test-only", "test_only", switch, False, "test and exit", stored=False),
    Flag("--force-save", "force_save", switch, False, "save after --test-only too", stored=False),
    Flag(
        "--max-filesize", "max_filesize_mb", counting(0), 0, "keep more than --keep-last while all fit in this many MiB"
    ),
    Flag(
        "--check-grads",
        "check_grads",
        switch,
        False,
        "compare gradients with finite differences and exit",
        stored=False,
    ),
    Flag("--conv-to-local", "conv_to_local", names, [], "turn these conv layers into local ones", stored=False),
    Flag("--unshare-weights", "unshare_weights", names, [], "give each layer or layer[i] its own matrix", stored=False),
    Flag("--conserve-mem", "conserve_mem", switch, False, "no effect: memory is always reused", stored=False),
    Flag("--num-gpus", "num_gpus", counting(1), 1, "no effect", stored=False),
    Flag("--zip-save", "zip_save", switch, False, "no effect", stored=False),
]
ALL_FLAGS = [
    *CONFIG_FLAGS,
    *DATA_FLAGS,
    *FORM_FLAGS,
    *IMAGE_FLAGS,
    *RUN_FLAGS,
    *KEY_FLAGS,
    *STEP_FLAGS,
    *CHOICE_FLAGS,
    *OUTPUT_FLAGS,
    *METRIC_FLAGS,
    *DEVICE_FLAGS,
    SEED_FLAG,
]


def add_flags(parser: argparse.ArgumentParser, flags: Collection[Flag]) -> None:
    for flag in flags:
        # A switch takes 0 or 1, as in the originals, and alone means 1.
        form: dict[str, Any] = (
            {"nargs": "?", "const": True, "metavar": "0|1"} if flag.parse is switch else {"metavar": "X"}
        )
        form |= {"action": "extend"} if flag.repeats else {}
        form |= {} if flag.alone is None else {"nargs": "?", "const": flag.alone}
        options = [flag.option, "-f"] if flag.name == "load_file" else [flag.option]
        shown = flag.show(flag.default) if flag.default else ""
        help_text = f"{flag.help} (default {shown})" if shown else flag.help
        help_text += "" if flag.alone is None else f" (alone, {flag.alone})"
        parser.add_argument(
            *options, dest=flag.name, type=flag.from_argument, default=argparse.SUPPRESS, help=help_text, **form
        )
