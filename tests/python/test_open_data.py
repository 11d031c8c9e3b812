import functools
import gzip
import hashlib
import http.server
import shutil
import struct
import tarfile
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import convnet
from convnet.data import downloads, storage
from convnet.data.images import read_image
from samples import assert_same_bits, classifier, dump, learnable, make_net, write_class_folders


def assert_holds(dataset, images, labels):
    np.testing.assert_array_equal(dataset._arrays[0], images, strict=True)
    np.testing.assert_array_equal(dataset._arrays[1], labels)


def write_idx(path, values, code=0x08):
    data = struct.pack(f">HBB{values.ndim}I", 0, code, values.ndim, *values.shape) + values.tobytes()
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(gzip.compress(data) if path.endswith(".gz") else data)


def write_mnist(folder="mnist", ending="-idx{}-ubyte.gz"):
    parts = {"train": learnable(40, (1, 6, 5)), "t10k": learnable(9, (1, 6, 5), seed=1)}
    for part, (images, labels) in parts.items():
        write_idx(f"{folder}/{part}-images{ending.format(3)}", images[:, 0])
        write_idx(f"{folder}/{part}-labels{ending.format(1)}", labels.astype(np.uint8))
    return parts["train"], parts["t10k"]


def write_official_cifar(folder, layout):
    """Returns the images and labels of all files, with the last file's four for tests."""
    stems = ["train", "test"] if "100" in layout else [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    images, labels = learnable(4 * len(stems), (3, 32, 32))
    names, prefix = ["ant", "bee", "cat", "dog"], "fine_" if "100" in layout else ""
    Path(folder).mkdir(parents=True)
    for stem, rows, fine in zip(stems, images.reshape(len(stems), 4, -1), labels.reshape(-1, 4), strict=True):
        if "bin" in layout:
            np.column_stack([*[3 - fine] * bool(prefix), fine, rows]).astype(np.uint8).tofile(f"{folder}/{stem}.bin")
        elif layout == "colmajor":
            dump(f"{folder}/{stem.replace('test_batch', 'data_batch_6')}", data=rows.T.copy(), labels=fine.tolist())
        else:
            dump(f"{folder}/{stem}", data=rows, coarse_labels=[0] * 4, **{f"{prefix}labels": fine.tolist()})
    if "bin" in layout:
        Path(folder, "fine_label_names.txt" if prefix else "batches.meta.txt").write_text("\r\n".join(names) + "\n\n")
    else:
        dump(f"{folder}/{'meta' if prefix else 'batches.meta'}", **{f"{prefix}label_names": names})
    return images, labels


@pytest.mark.parametrize("layout", ["10 py", "10 bin", "100 py", "100 bin", "colmajor"])
def test_cifar_in_every_layout(layout):
    images, labels = write_official_cifar("cifar", layout)
    data = convnet.open_data("cifar")
    assert (data.class_names, data.shape) == (["ant", "bee", "cat", "dog"], (3, 32, 32))
    assert_holds(data.train, images[:-4], labels[:-4])
    assert_holds(data.validation, images[-4:], labels[-4:])


def test_faults_in_cifar_are_named():
    write_official_cifar("root/cifar-10-batches-bin", "10 bin")
    file = Path("root/cifar-10-batches-bin/data_batch_2.bin")
    file.write_bytes(b"\x09" + file.read_bytes()[1:])
    with pytest.raises(convnet.DataError, match=r"data_batch_2.bin: case 0 has the label 9, .* 0 to 3"):
        convnet.open_data("root")
    with pytest.warns(UserWarning, match="label 9"):
        assert len(convnet.open_data("root", skip_broken=True).train) == 19
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(convnet.DataError, match=r"data_batch_2.bin is cut short"):
        convnet.open_data("root")
    file.unlink()
    with pytest.raises(convnet.DataError, match=r"data_batch_2.bin is missing"):
        convnet.open_data("root")


@pytest.mark.parametrize("ending", ["-idx{}-ubyte.gz", "-idx{}-ubyte", ".idx{}-ubyte"])
def test_idx_files(ending):
    train, tests = write_mnist(ending=ending)
    Path("mnist/._train-images-idx3-ubyte.gz").write_text("left by macOS")
    for source in ("mnist", Path(f"mnist/train-images{ending.format(3)}")):
        data = convnet.open_data(source)
        assert_holds(data.train, *train)
        assert_holds(data.validation, *tests)
    assert data.class_names == list("0123")


def test_faults_in_idx_files_are_named():
    write_mnist()
    write_idx("mnist/t10k-labels-idx1-ubyte.gz", np.full(9, 4, ">i4"), code=0x0C)
    with pytest.raises(convnet.DataError, match=r"t10k-labels-idx1-ubyte.gz: case 0 has the label 4"):
        convnet.open_data("mnist")
    file = Path("mnist/train-images-idx3-ubyte.gz")
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(convnet.DataError, match=r"train-images-idx3-ubyte.gz is damaged or cut short"):
        convnet.open_data("mnist")
    file.unlink()
    with pytest.raises(convnet.DataError, match="has no file of images"):
        convnet.open_data("mnist")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "keys", ["x_train y_train x_test y_test", "train_images train_labels val_images val_labels", "X y validX validY"]
)
def test_npz_files_in_any_layout(save, keys):
    (x, y), (test_x, test_y) = learnable(20), learnable(7, seed=1)
    arrays = [np.asfortranarray(x.transpose(0, 2, 3, 1)), np.eye(4)[y], test_x.astype(">f8"), test_y[:, None]]
    save("set.npz", class_names=list("abcd"), **dict(zip(keys.split(), arrays, strict=True)))
    data = convnet.open_data("set.npz")
    assert data.class_names == list("abcd")
    assert_holds(data.train, x, y)
    assert_holds(data.validation, test_x.astype(np.float32), test_y)
    np.testing.assert_allclose([data.mean, data.std], [x.mean(axis=(0, 2, 3)), x.std(axis=(0, 2, 3))])


def test_labels_can_be_names_and_follow_the_nets_order():
    images, labels = learnable(20)
    names = np.array(["d", "c", "b", "a"])
    assert_holds(convnet.open_data((images, names[labels]), held_out=0).train, images, 3 - labels)
    named = {"x": images, "y": labels, "classes": names}
    assert_holds(convnet.open_data(named, classes=list("abcd"), held_out=0).train, images, 3 - labels)


def test_a_share_of_each_class_is_held_out_and_never_trained_on():
    images, labels = np.arange(90, dtype=np.uint8).repeat(16).reshape(90, 16), np.repeat([0, 1], [60, 30])
    data = convnet.open_data((images, labels))
    assert (data.shape, np.bincount(data.validation._arrays[1]).tolist()) == ((1, 4, 4), [6, 3])
    cases = np.concatenate([part._arrays[0][:, 0, 0, 0] for part in (data.train, data.validation)])
    assert sorted(cases) == list(range(90))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": np.zeros((4, 4))}, "needs arrays named x and y"),
        ({"x": np.zeros((4, 4))}, "no labels for it"),
        ({"x": np.zeros((4, 4)), "y": [0, 1]}, "4 images need one label each"),
        ({"x": np.zeros((2, 4)), "y": [0, -1]}, "'x' in set.npz: case 1 has the label -1"),
        ({"x": np.zeros((2, 4)), "y": [0, np.nan]}, "case 1 has the label nan"),
        ({"x": [[0, 0], [np.nan, 0]], "y": [0, 1]}, "case 1 holds NaN"),
        ({"x": np.array([{}, {}]), "y": [0, 1]}, "pickled objects, which are never loaded"),
        ({"x": np.zeros((0, 4)), "y": []}, "expected images"),
    ],
)
def test_faults_in_arrays_are_named(arrays, message):
    np.savez("set.npz", **arrays)
    with pytest.raises(convnet.DataError, match=message):
        convnet.open_data("set.npz")


class OnlyDLPack:
    def __init__(self, array, device=(1, 0)):
        self._array, self._device = array, device

    def __dlpack_device__(self):
        return self._device

    def __dlpack__(self, **options):
        if (options.pop("dl_device", None) or self._device) != (1, 0):
            raise BufferError("this tensor is on a GPU")
        return self._array.__dlpack__(**options)


def test_a_tensor_whose_library_cannot_copy_it_to_the_host_is_refused():
    class Older(OnlyDLPack):
        def __dlpack__(self, stream=None):
            return self._array.__dlpack__()

    images, labels = learnable(20)
    with pytest.raises(convnet.DataError, match=r"cannot copy this Older from its device .* move it to the CPU"):
        make_net(*classifier("data")).evaluate([Older(images, (2, 0)), labels])


def test_dlpack_tensors_are_taken_from_the_host_and_from_a_gpu():
    images, labels = learnable(20)
    net = make_net(*classifier("data"))
    for device in [(1, 0), (2, 0)]:
        tensors = [OnlyDLPack(np.asfortranarray(images), device), OnlyDLPack(labels, device)]
        assert net.evaluate(tensors) == net.evaluate([images, labels])
        assert_holds(convnet.open_data(tensors, held_out=0).train, images, labels)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_real_tensors_on_a_gpu_are_taken(gpu, library):
    module = pytest.importorskip(library)
    images, labels = learnable(20)
    tensors = [module.asarray(images), module.asarray(labels)]
    if library == "torch":
        tensors = [tensors[0].to(gpu, module.bfloat16).requires_grad_(), tensors[1].to(gpu)]
    net = make_net(*classifier("data"), device=gpu)
    assert net.evaluate(tensors) == net.evaluate([images.astype(np.float32), labels])


def test_class_folders_give_the_centre_of_each_image():
    written = write_class_folders()
    data = convnet.open_data("photos")
    assert data.class_names == [f"class {label}" for label in range(4)]
    for dataset, (images, labels) in zip((data.train, data.validation), written.values(), strict=True):
        order = np.argsort(labels, kind="stable")
        assert_holds(dataset, images[order, :, 2:10].transpose(0, 3, 1, 2), labels[order])
    unsplit = convnet.open_data("photos/train", image_size=5, held_out=0.25)
    assert (unsplit.shape, len(unsplit.train) + len(unsplit.validation)) == ((3, 5, 5), 30)
    with pytest.raises(convnet.DataError, match=r"its \.train or its \.validation"):
        make_net(*classifier("data")).fit(data)


@pytest.mark.parametrize("name", ["empty.jpg", "half.png", "phone.HEIC", "dangling.jpg"])
def test_a_broken_image_is_named_and_skipped_only_on_request(name):
    write_class_folders()
    clean, file = convnet.open_data("photos"), Path("photos/train/class 1", name)
    if name == "dangling.jpg":
        file.symlink_to("nowhere")
    else:
        file.write_bytes(next(file.parent.iterdir()).read_bytes()[: 200 * (name == "half.png")])
    with pytest.raises(convnet.DataError, match=f"class 1/{name}: .*--skip-broken"):
        convnet.open_data("photos")
    with pytest.warns(UserWarning, match=name):
        assert_holds(convnet.open_data("photos", skip_broken=True).train, *clean.train._arrays)


def test_turned_deep_and_transparent_images_read_as_they_look():
    upright = learnable(1, (6, 6, 3))[0][0]
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save("turned.png", exif=exif)
    Image.fromarray(upright[..., 0].astype(np.uint16) * 257).save("deep.png")
    Image.new("RGBA", (6, 6), (0, 0, 0, 0)).save("clear.png")
    np.testing.assert_array_equal(read_image(Path("turned.png"), (3, 6, 6)), upright.transpose(2, 0, 1))
    np.testing.assert_array_equal(read_image(Path("deep.png"), (1, 6, 6))[0], upright[..., 0])
    assert (read_image(Path("clear.png"), (3, 6, 6)) == 255).all()


def test_every_awkward_image_loads(reference_data):
    shutil.copytree(reference_data / "data/awkward", "set/all")
    names = sorted(file.name for file in Path("set/all").iterdir() if file.suffix != ".md")
    images = convnet.open_data("set", image_size=32, held_out=0).train._arrays[0]
    pixels = dict(zip(names, images.astype(float), strict=True))
    assert all(image.std() > 10 for image in pixels.values())
    upright = [f"exif_{turn}.jpg" for turn in (3, 6, 8)] + ["png_named.jpg", "lossy.webp"]
    pairs = [("cmyk.jpg", "cmyk_rgb_reference.jpg"), ("exif_6_large.jpg", "exif_1_large_reference.jpg")]
    for name, like in pairs + [(name, "exif_upright_reference.jpg") for name in upright]:
        assert np.abs(pixels[name] - pixels[like]).mean() < 12, name
    assert np.mean(pixels["grey_16bit.png"] == 255) < 0.2


@pytest.mark.parametrize("source", ["photos", "set.npz"])
def test_a_set_that_is_kept_on_disk_trains_to_the_same_bits(source, monkeypatch, device):
    write_class_folders()
    np.savez("set.npz", *learnable(50, (8, 8, 3)))
    states = []
    for limit in (1 << 30, 1000):
        monkeypatch.setattr(storage, "MOST_BYTES_IN_MEMORY", limit)
        data = convnet.open_data(source)
        assert isinstance(data._contents.train.images, np.memmap) == (limit == 1000)
        scaled = convnet.Preprocessing(data.shape, scale=0.01)
        net = make_net(*classifier("data"), inputs=[data.shape, 1], preprocessing=scaled, device=device)
        net.fit(data.train, 2, data.validation)
        states.append(net.state_dict())
    assert_same_bits(*states)
    assert not any(Path("cache").iterdir())


def test_reading_a_large_set_takes_little_memory(monkeypatch):
    monkeypatch.setattr(storage, "MOST_BYTES_IN_MEMORY", 1 << 20)
    monkeypatch.setattr(storage, "PIECE_BYTES", 1 << 16)
    np.savez_compressed("set.npz", x=np.ones((2000, 64, 64, 3), np.uint8), y=np.arange(2000) % 4)
    convnet.open_data(learnable(9))  # imports the readers
    tracemalloc.start()
    try:
        data = convnet.open_data("set.npz")
        assert (len(data.train), data.mean.tolist()) == (1800, [1, 1, 1])
        assert tracemalloc.get_traced_memory()[1] < 2000 * 64 * 64 * 3 / 8
    finally:
        tracemalloc.stop()


@pytest.fixture
def publish(monkeypatch):
    """Serves the folder 'site' on loopback, and makes its files those of a named set. Gives the paths asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    def as_set(name):
        checksums = {file.name: hashlib.md5(file.read_bytes()).hexdigest() for file in Path("site").iterdir()}
        monkeypatch.setitem(downloads.NAMED, name, downloads.Download(f"http://127.0.0.1:{port}/", checksums))
        return asked

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory="site")) as server:
        port = server.server_port
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield as_set
        server.shutdown()


def test_a_named_set_is_downloaded_once(publish):
    images, labels = write_official_cifar("cifar-10-batches-py", "10 py")
    Path("site").mkdir()
    with tarfile.open("site/cifar.tar.gz", "w:gz") as archive:
        archive.add("cifar-10-batches-py")
    asked = publish("cifar10")
    for name in ("cifar10", "CIFAR-10"):
        assert_holds(convnet.open_data(name).validation, images[-4:], labels[-4:])
    assert asked == ["/cifar.tar.gz"]


def test_a_failed_download_leaves_nothing_and_can_be_tried_again(publish):
    train, _ = write_mnist("site")
    publish("mnist")
    file = Path("site/t10k-labels-idx1-ubyte.gz")
    right = file.read_bytes()
    file.write_bytes(right[:-1])
    with pytest.raises(convnet.DataError, match=f"{file.name} came with the MD5 checksum"):
        convnet.open_data("mnist")
    file.unlink()
    with pytest.raises(convnet.DataError, match=f"cannot download .*{file.name}: HTTP Error 404"):
        convnet.open_data("mnist")
    assert not any(Path("cache").iterdir())
    file.write_bytes(right)
    assert_holds(convnet.open_data("mnist").train, *train)


def test_what_is_not_data_is_refused():
    Path("empty").mkdir()
    Path("notes.txt").write_text("hello")
    Path("broken.npz").write_text("hello")
    dump("batches/batches.meta", label_names=[])
    for source, message in [
        ("absent", "the sets known by name are cifar10"),
        ("empty", "holds no data"),
        ("notes.txt", "in no known format"),
        ("broken.npz", "cannot read broken.npz"),
        ("batches", "need --data-provider"),
        (3, "expected a path"),
    ]:
        with pytest.raises(convnet.DataError, match=message):
            convnet.open_data(source)


def test_labels_of_pandas_are_names_and_other_forms_are_told_apart():
    images, labels = learnable(12)
    names = np.array(list("abcd"), object)[labels]
    data = convnet.open_data((images, names), held_out=0)
    assert [data.class_names[label] for label in data.train._arrays[1]] == names.tolist()
    net = make_net(*classifier("data"))
    net.evaluate([np.ma.masked_array(images), labels])
    for given, message in (
        ([images, np.ma.masked_equal(labels, labels[0])], "input 1 has masked values"),
        (list(zip(images, labels, strict=True)), "single cases, where minibatches belong"),
        ({"x": images, "y": labels}, "open_data.. reads paths and dicts"),
        ("photos", "open_data.. reads paths and dicts"),
    ):
        with pytest.raises(convnet.DataError, match=message):
            net.fit(given)
