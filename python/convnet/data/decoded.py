"""From a listing to all its images, decoded ahead."""

import sys
from collections.abc import Iterator

from tqdm import tqdm

from convnet import _core
from convnet._common.arguments import Array
from convnet.data.cases import Cases, Contents, Request
from convnet.data.image_files import decode_in_shares
from convnet.data.images import Form
from convnet.data.listing import Files, Listing
from convnet.data.sampling import usual_form
from convnet.data.storage import join
from convnet.distributed import joining
from convnet.errors import DataError


def _cases(files: Files, form: Form, request: Request, world: _core.ProcessGroup) -> Cases:
    kept: list[int] = []

    def pieces() -> Iterator[Array]:
        hidden = world.rank > 0 or None  # None leaves it to whether there is a terminal
        with tqdm(None, "reading", len(files), False, sys.stderr, disable=hidden, unit=" images") as bar:
            for places, pixels in decode_in_shares(files, form, request.reject, world):
                kept.extend(places)
                bar.update(len(places))
                yield pixels

    images = join(pieces(), len(files), form.shape, form.scale.dtype, world)
    return Cases(images, files.labels[kept], [files.names[place] for place in kept])


def decode_listing(listing: Listing, request: Request) -> Contents:
    train, tests = listing.train, listing.validation
    form = usual_form(train or tests, request, listing.task)
    world = (joining.for_data() if request.parallel else None) or _core.ProcessGroup.alone()
    if world.size > 1:
        files, options = train.fingerprint() + tests.fingerprint(), (request.skip_broken, request.only_tests)
        world.require_same([("image files", files), ("image size", str(form)), ("data options", str(options))])
    tested = _cases(tests, form, request, world)
    trained = tested if request.only_tests and tests else _cases(train, form, request, world)
    if not len(trained.labels):
        raise DataError(f"{train.root} has no image that can be used{' for training' * bool(tests)}")
    return Contents(
        trained,
        tested if len(tested.labels) else None,
        listing.class_names,
        form.scale.white,
        listing.is_held_out,
        world,
        form.scale,
        listing.task,
        listing.passed_over,
        train.fingerprint() + tests.fingerprint() if listing.is_held_out and request.by_position else "",
        form.fit,
    )
