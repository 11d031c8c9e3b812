"""Images with masks: images/ beside masks/, there, within parts such as train/, or round them."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convnet.data.cases import Request
from convnet.data.folder_tree import Folder, counted, plain_text, some_of
from convnet.data.formats import image_suffixes
from convnet.data.layouts import account_for, testing_parts, training_parts, unwrapped
from convnet.data.listing import Files, Listing, split
from convnet.data.split_names import TESTING, TRAINING, words_of
from convnet.data.tasks import SEGMENT, Task
from convnet.errors import DataError

_IMAGE_WORDS = {"image", "images", "img", "imgs"}
_MASK_WORDS = {"mask", "masks", "label", "labels", "annotation", "annotations", "ann", "gt", "seg", "segmentation"}
_MARK = re.compile(rf"[-_. ]?({'|'.join(_IMAGE_WORDS | _MASK_WORDS)})(?![a-z])[-_. ]?", re.IGNORECASE)


@dataclass(frozen=True)
class _Pair:
    images: Folder
    masks: Folder


def _pair_in(folders: Sequence[Folder]) -> _Pair | None:
    masks = [folder for folder in folders if _MASK_WORDS & set(words_of(folder.name))]
    images = [folder for folder in folders if _IMAGE_WORDS & set(words_of(folder.name)) and folder not in masks]
    if len(masks) > 1 and len(images) == 1:
        raise DataError(f"{images[0].path} has several folders of masks beside it: {some_of([f.name for f in masks])}")
    return _Pair(images[0], masks[0]) if len(images) == len(masks) == 1 else None


def _parts(top: Folder) -> list[_Pair | None]:
    """For training, and then for tests."""
    trains, tests = training_parts(top.filled), testing_parts(top.filled)
    if trains and (pair := _pair_in(unwrapped(trains[0]).filled)):  # train/images
        return [pair, *(_pair_in(unwrapped(folder).filled) for folder in tests)]
    by_word = [[f for f in top.filled if word in words_of(f.name)] for word in (*TRAINING, *TESTING)]
    if len(top.filled) > 2 and any(pairs := [_pair_in(folders) for folders in by_word]) and any(pairs[: len(TRAINING)]):
        return [pair for pair in pairs if pair]  # train_images
    if (pair := _pair_in(top.filled)) is None:
        return []
    inner = {folder.name: folder for folder in pair.masks.filled}
    parts = [*training_parts(pair.images.filled)[:1], *testing_parts(pair.images.filled)]
    if training_parts(pair.images.filled) and parts[0].name in inner:  # images/train
        return [_Pair(folder, inner[folder.name]) for folder in parts if folder.name in inner]
    return [pair]


def _paired(root: Folder, pair: _Pair) -> tuple[Files, list[str], list[str]]:
    """With each image's name within its folder, and the files that have no partner."""
    images, masks = pair.images.all_images(), pair.masks.all_images()
    suffixes = image_suffixes()
    image_start, mask_start = (folder.path.relative_to(root.path) for folder in (pair.images, pair.masks))

    def stems(names: list[str], is_marked: bool) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in names:
            stem = plain_text(name).rpartition(".")[0]
            if is_marked:
                stem = _MARK.sub("", stem)
                stem = stem.rpartition(".")[0] if stem[stem.rfind(".") :].lower() in suffixes else stem
            found.setdefault(stem, []).append(name)
        return found

    # By the same name, or else by that without words such as _mask and the first suffix of a.jpg.png.
    both = [(stems(images, is_marked), stems(masks, is_marked)) for is_marked in (False, True)]
    by_image, by_mask = max(both, key=lambda sides: len(sides[0].keys() & sides[1].keys()))
    shared = [stem for stem in by_image if stem in by_mask]
    for stem in shared:
        if len(by_image[stem]) > 1 or len(by_mask[stem]) > 1:
            names = some_of(by_image[stem] + by_mask[stem])
            raise DataError(f"cannot tell which images of {pair.images.path} and masks belong together among {names}")
    lone = [f"{image_start}/{name}" for stem, names in by_image.items() if stem not in by_mask for name in names]
    lone += [f"{mask_start}/{name}" for stem, names in by_mask.items() if stem not in by_image for name in names]
    keys = [by_image[stem][0] for stem in shared]
    mask_names = [f"{mask_start}/{by_mask[stem][0]}" for stem in shared]
    return (
        Files(root.path, [f"{image_start}/{key}" for key in keys], np.zeros(len(keys), np.int32), mask_names),
        keys,
        lone,
    )


def list_masks(tree: Folder, request: Request) -> Listing | None:
    """None if it is not laid out so."""
    is_asked = request.task is not None and request.task.kind == SEGMENT
    pairs = [pair for pair in _parts(unwrapped(tree)) if pair] if is_asked or request.task is None else []
    if not pairs:
        if is_asked:
            raise DataError(f"{tree.path} needs the folders images/ and masks/, there or in train/ and val/")
        return None
    listed = [_paired(tree, pair) for pair in pairs[:2]]
    train, keys, _ = listed[0]
    if not train:
        if not is_asked and len(unwrapped(tree).filled) > 2 and len(pairs) == 1:  # classes of those names
            return None
        raise DataError(
            f"no mask in {pairs[0].masks.path} has the name of an image in {pairs[0].images.path}; "
            "if they are two classes, pass --task classify"
        )
    if lone := [name for _, _, names in listed for name in names]:
        warnings.warn(
            f"passed over {counted(len(lone), 'file')} with no mask or no image: {some_of(lone)}", stacklevel=1
        )
    used, spare = ([f for pair in part for f in (pair.images, pair.masks)] for part in (pairs[:2], pairs[2:]))
    train, tests = (train, listed[1][0]) if len(listed) > 1 else split(train, keys, [], request)
    return Listing(train, tests, [], len(listed) == 1, request.task or Task(SEGMENT), account_for(tree, used, spare))
