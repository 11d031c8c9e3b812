"""The parts that stream image files: boxes, resizing, the choice of a decoder, the threads, and tar indexes."""

import io
import os
import random
import signal
import tarfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import convnet
from convnet import _core
from convnet.data.images import Form, read_image
from convnet.data.listing import Files
from convnet.data.streaming import streamed_images
from samples import assert_same_bits, classifier, make_net

BICUBIC = Image.Resampling.BICUBIC
SHAPE = (3, 24, 24)


def noise(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8))


def photo(width=90, height=60, seed=0):
    """Smooth, as JPEG decoders differ at sharp changes of colour."""
    return noise(4, 4, seed).resize((width, height), BICUBIC)


def encoded(image, kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def turned(orientation, byte_order="<"):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[0x10F], exif[0x112] = "a maker", orientation
    return exif.tobytes()


def with_xmp(jpeg, text):
    body = b"http://ns.adobe.com/xap/1.0/\0" + text
    return jpeg[:2] + b"\xff\xe1" + (len(body) + 2).to_bytes(2, "big") + body + jpeg[2:]


def plain_jpegs():
    return {
        "4:2:0": encoded(photo()),
        "4:2:2": encoded(photo(), subsampling=1),
        "4:4:4": encoded(photo(), subsampling=0),
        "grey": encoded(photo().convert("L")),
        "own codes": encoded(photo(), optimize=True),
        "restarts": encoded(photo(), restart_marker_blocks=2),
        "upright": encoded(photo(), exif=turned(1)),
        "upright by XMP": with_xmp(encoded(photo()), b'<a tiff:Orientation="1"/>'),
        "a trailer": encoded(photo()) + b"what a camera appends\xff",
    }


def other_images():
    return {
        "turned": encoded(photo(), exif=turned(6)),
        "mirrored": encoded(photo(), exif=turned(2, ">")),
        "turned by XMP": with_xmp(encoded(photo()), b"<tiff:Orientation>8</tiff:Orientation>"),
        "CMYK": encoded(photo().convert("CMYK")),
        "RGB": encoded(photo(), keep_rgb=True),
        "progressive": encoded(photo(), progressive=True),
        "broken off": encoded(photo())[:-150] + b"\xff\xd9",
        "PNG": encoded(photo(), "PNG"),
    }


def written(contents):
    paths = [f"{index}.jpg" for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        Path(path).write_bytes(content)
    return paths


def files_of(paths, shape=SHAPE, decoder="auto", fit="crop"):
    return streamed_images(Files(Path(), paths, np.zeros(len(paths))), Form(shape, fit), decoder).core


def planar(image):
    return np.atleast_3d(image).transpose(2, 0, 1).ravel().astype(int)


@pytest.mark.parametrize(
    ("size", "box", "result"),
    [
        ((50, 37), (0, 0, 50, 37), (3, 22, 22)),
        ((50, 37), (10.3, 5.7, 19.2, 15.1), (3, 21, 30)),
        ((700, 600), (3.5, 0, 700, 590.25), (3, 9, 7)),
        ((300, 5), (20, 0, 280, 5), (1, 13, 301)),
        ((1, 1), (0, 0, 1, 1), (3, 2, 3)),
    ],
)
def test_a_box_is_resized_as_pillow_does(device, size, box, result):
    image = noise(*size)
    got = _core.resize_box(np.asarray(image).reshape(size[1], -1), box, result, device).ravel()
    wanted = planar(image.resize(result[:0:-1], BICUBIC, box).convert("RGB" if result[0] == 3 else "L"))
    # Each pass may round a near tie the other way.
    assert np.abs(got - wanted).max() <= 2
    assert np.mean(got != wanted) < 0.01


@pytest.mark.parametrize("size", [(500, 375), (333, 500), (41, 40), (10, 9), (25, 48), (1000, 3)])
def test_the_centre_box_is_what_predict_cuts(size):
    image = noise(*size)
    image.save("image.png")
    got = planar(image.resize((30, 24), BICUBIC, _core.centre_box(size, (30, 24))))
    np.testing.assert_array_equal(got, read_image(Path("image.png"), (3, 24, 30)).ravel())


def test_random_boxes_reach_all_of_the_image_and_keep_their_proportions():
    boxes = _core.RandomBoxes(5, 0.1, 20, 10)
    for width, height in [(500, 250), (100, 900), (1, 1)]:
        left, top, right, bottom = np.array([boxes.at(place).corners(width, height) for place in range(2000)]).T
        assert 0 <= left.min() < 0.02 * width < 0.98 * width < right.max() <= width
        assert 0 <= top.min() < 0.02 * height < 0.98 * height < bottom.max() <= height
        ratios = (right - left) / (bottom - top) / 2
        np.testing.assert_allclose([ratios.min(), ratios.max()], [3 / 4, 4 / 3], rtol=0.01)
        if width == 500:
            areas = (right - left) * (bottom - top) / (width * height)
            np.testing.assert_allclose(np.quantile(areas, [0, 0.25, 0.5]), [0.1, 0.325, 0.55], atol=0.03)


def test_only_what_every_decoder_reads_alike_is_a_plain_jpeg():
    for name, content in plain_jpegs().items():
        assert _core.plain_jpeg_size(content) == (90, 60), name
    for name, content in other_images().items():
        assert _core.plain_jpeg_size(content) is None, name
    whole = plain_jpegs()["restarts"]
    assert not any(_core.plain_jpeg_size(whole[:end]) for end in range(len(whole)))
    assert _core.plain_jpeg_size(whole[: whole.rindex(b"\xff\xd1")] + b"\xff\xd9") is None


@pytest.mark.parametrize("options", [{}, {"quality": 100}, {"optimize": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_whose_codes_break_off_is_not_plain(options):
    whole = encoded(noise(90, 60), **options)
    start = whole.index(b"\xff\xda") + 14
    assert _core.plain_jpeg_size(whole) == _core.plain_jpeg_size(whole[:-2] + bytes(9) + whole[-2:]) == (90, 60)
    assert not any(_core.plain_jpeg_size(whole[:end] + b"\xff\xd9") for end in range(start, len(whole) - 3, 7))
    assert _core.plain_jpeg_size(whole[: start + 99] + b"\xff\0" * 9 + whole[start + 99 :]) is None


def test_a_damaged_header_never_gives_another_size_than_pillows():
    whole, chance, plain = encoded(photo(), exif=turned(1)), random.Random(0), 0
    for _ in range(1000):
        content = bytearray(whole)
        content[chance.randrange(whole.index(b"\xff\xdb"), whole.index(b"\xff\xda"))] = chance.randrange(256)
        if size := _core.plain_jpeg_size(bytes(content)):
            plain += 1
            try:
                assert Image.open(io.BytesIO(content)).size == size
            except OSError:
                plain -= 1
    assert 0 < plain < 1000


@pytest.mark.parametrize("channels", [1, 3])
def test_the_host_prepares_tests_as_predict_does(device, channels):
    paths = written([*plain_jpegs().values(), *other_images().values(), encoded(photo(400, 300))])
    shape = (channels, 24, 20)
    got = files_of(paths, shape, "host").read(range(len(paths)), device)
    np.testing.assert_array_equal(got, [read_image(Path(path), shape).ravel() for path in paths])


def test_a_random_box_is_cut_from_the_full_image_and_filtered():
    stripes = np.tile(np.uint8([0, 255]), (200, 300))
    stripes[:, :100] = 0  # beside the middle square
    paths = written([encoded(Image.fromarray(stripes), "PNG")])
    rows = files_of(paths).read([0] * 50, "cpu", _core.RandomBoxes(1, 0.3, 16, 16)).reshape(50, 3, 16, 16)
    assert (rows[..., 0] == 0).any()
    assert np.abs(rows[..., -2].astype(int) - 127).max() <= 2


@pytest.mark.parametrize("decoder", ["hardware", "hybrid"])
def test_nvjpeg_takes_the_plain_jpegs_and_agrees_with_the_host(gpu, decoder):
    best = _core.choose_decoder(gpu, _core.Decoder.auto)
    if decoder == "hardware" and best.decoder == _core.Decoder.hybrid:
        pytest.skip("needs a GPU with JPEG engines")
    plain = [*plain_jpegs().values(), *(encoded(photo(61 + i, 77 - i, i)) for i in range(20))]
    paths = written([*plain, *other_images().values()])
    order = list(range(len(paths))) * 10
    for fit, boxes in [("crop", None), ("stretch", None), ("crop", _core.RandomBoxes(1, 0.1, 17, 19))]:
        files = files_of(paths, (3, 30, 32), decoder, fit)
        got, wanted = files.read(order, gpu, boxes), files_of(paths, (3, 30, 32), "host", fit).read(order, gpu, boxes)
        assert files.tally()[:2] == (10 * len(plain), 10 * len(other_images()))
        errors = np.abs(got.astype(int) - wanted).mean(axis=1).reshape(10, -1)
        assert errors[:, : len(plain)].max() < 0.5
        assert not errors[:, len(plain) :].any()
        np.testing.assert_array_equal(files.read(order[:3], gpu, boxes), got[:3])


def test_a_decoder_that_is_asked_for_is_taken_or_refused():
    assert _core.choose_decoder("cpu", _core.Decoder.auto).decoder == _core.Decoder.host
    with pytest.raises(convnet.DeviceError, match="only for a net on a GPU"):
        _core.choose_decoder("cpu", _core.Decoder.hardware)


def test_the_first_broken_image_is_named_whichever_thread_is_first(device):
    contents = [encoded(photo(seed=seed)) for seed in range(200)]
    contents[70], contents[71], contents[130] = contents[70][:-200], b"", b"text"
    with pytest.raises(convnet.DataError, match=r"cannot read .*/70\.jpg: image file is truncated"):
        files_of(written(contents)).read(range(200), device)


LARGE = (3, 512, 512)  # so that a pass has several windows on any device


def large_net(device, **augmentation):
    crops = convnet.Preprocessing(LARGE, crop=8, mean=128, scale=1 / 128, **augmentation)
    return make_net(*classifier("data"), inputs=((3, 8, 8), 1), preprocessing=crops, device=device, batch_size=4)


def drawn_files(count, threads, seen=None):
    """Each image is filled with a number that follows from it and its box."""

    def decode(index, box):
        if seen is not None:
            seen.append(index)
        time.sleep(random.random() * 1e-3)
        if box is None:
            return np.full(LARGE, index % 256, np.uint8)
        return np.full((3, *box.size), (index + int(sum(box.corners(999, 999)))) % 256, np.uint8)

    files = _core.ImageFiles([b"none"] * count, None, LARGE, "uint8", decode, threads)
    files.decoder = _core.Decoder.host
    return files, files.dataset([np.arange(count, dtype=np.int32)[:, None] % 4])


def test_files_train_as_the_same_images_in_memory_do(device):
    count = 90
    images = np.broadcast_to(np.arange(count, dtype=np.uint8)[:, None], (count, np.prod(LARGE)))
    states = []
    for data in (_core.Dataset([images.copy(), np.arange(count, dtype=np.int32)[:, None] % 4], True), None):
        net = large_net(device, random_crop=True, alternate_flip=True, brightness=0.2)
        source = _core.ArraySource(data or drawn_files(count, 3)[1], None)
        _core.run_trainer(net._core, source, _core.TrainerOptions(2), [])
        states.append(net.state_dict())
    assert_same_bits(*states)


def test_no_bit_depends_on_the_threads_or_on_a_break(device):
    class Breaker(convnet._common.progress.Observer):
        def on_poll(self, cases_done, testing):
            if cases_done < 900 and random.random() < 0.3:
                raise KeyboardInterrupt

    states = []
    for threads, observers in [(1, []), (7, []), (3, [Breaker()])]:
        net, breaks = large_net(device, random_resize=0.2), 0
        source = _core.ArraySource(drawn_files(902, threads)[1], None)
        while net._core.record().position.epoch < 2:
            try:
                _core.run_trainer(net._core, source, _core.TrainerOptions(2), observers)
            except KeyboardInterrupt:
                breaks += 1
        assert bool(breaks) == bool(observers)
        states.append(net.state_dict())
    assert_same_bits(states[0], states[1])
    assert_same_bits(states[0], states[2])


def test_decoding_keeps_only_a_few_windows_ahead(device):
    seen, leads = [], []

    class Slow(convnet._common.progress.Observer):
        def on_poll(self, cases_done, testing):
            time.sleep(0.005)
            leads.append(len(seen) - cases_done)

    files, data = drawn_files(1500, 8, seen)
    net = large_net(device, random_resize=0.2)
    _core.run_trainer(net._core, _core.ArraySource(data, None), _core.TrainerOptions(1), [Slow()])
    assert sorted(seen) == list(range(1500))
    assert 0 < max(leads) <= 3 * ((16 if device == "cpu" else 192) << 20) // np.prod(LARGE)
    assert 0 < files.tally()[3] < files.tally()[2]


def test_ctrl_c_ends_a_wait_for_images():
    def decode(index, box):
        seen.append(index)
        if index == 0:
            os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.05)
        return np.zeros(SHAPE, np.uint8)

    seen, threads = [], threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        _core.ImageFiles([b"none"] * 200, None, SHAPE, "uint8", decode, 1).read(range(200), "cpu")
    assert (len(seen) < 100, threading.active_count()) == (True, threads)


def write_tar(path, members, **options):
    with tarfile.open(path, **{"mode": "w", **options}) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(content or b""), 1.5
            info.type = tarfile.DIRTYPE if content is None else tarfile.REGTYPE
            archive.addfile(info, io.BytesIO(content or b""))


@pytest.mark.parametrize("kind", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_is_indexed_from_its_headers(kind):
    members = {"a": b"1", "d" * 90 + "/" + "é" * 40: b"x" * 512, "empty": b"", "b": os.urandom(20000), "c": b"22"}
    write_tar("a.tar", {"folder": None, **members}, format=kind)
    whole = Path("a.tar").read_bytes()
    assert {name.decode(): whole[at : at + size] for name, at, size in _core.index_tar("a.tar")} == members


def test_a_tar_that_cannot_be_read_whole_is_refused():
    members = {"a": b"1" * 2000, "b": b"2"}
    write_tar("a.tar", members, format=tarfile.GNU_FORMAT)
    whole = Path("a.tar").read_bytes()
    write_tar("zipped.tar", {"a": os.urandom(2000)}, mode="w:gz")
    with tarfile.open("link.tar", "w") as archive:
        Path("link").symlink_to("a.tar")
        archive.add("link")
    for content, cause in [
        (whole[:1000], "is cut short"),
        (whole[:2560], "is cut short"),
        (whole[:2561] + b"!" + whole[2562:], "is damaged at byte 2560"),
        (Path("zipped.tar").read_bytes(), "if it is compressed"),
        (Path("link.tar").read_bytes(), "holds 'link' as a link"),
    ]:
        Path("b.tar").write_bytes(content)
        with pytest.raises(convnet.DataError, match=f"b.tar.*{cause}"):
            _core.index_tar("b.tar")
