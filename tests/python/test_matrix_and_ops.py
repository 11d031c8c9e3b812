import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import convnet
from convnet import NVMatrix, ops


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def test_arithmetic_agrees_with_numpy(device):
    a, row, b = normal(5, 7), normal(1, 7), normal(7, 3)
    x, r, y = (NVMatrix(array, device=device) for array in (a, row, b))
    pairs = [
        (2 * x - r / 4 + 1, 2 * a - row / 4 + 1),
        (np.float32(1) - (-x) ** 2, 1 - a**2),
        (1 / abs(x).maximum(0.5).apply("sqrt"), 1 / np.sqrt(np.maximum(abs(a), 0.5))),
        ((x > r) + 2 * (x < 0), (a > row) + 2 * (a < 0)),
        (x @ y, a @ b),
        (x.T.reshape(5, 7), a.T.reshape(5, 7)),
        (x.sum(0), a.sum(0, keepdims=True)),
        (x.max(1), a.max(1, keepdims=True)),
        (x[1:-1, 2], a[1:-1, 2:3]),
    ]
    for got, wanted in pairs:
        np.testing.assert_allclose(np.asarray(got), wanted, rtol=1e-5, atol=1e-6)
    assert (x.min(), x.argmax(1).tolist()) == (a.min(), a.argmax(1).tolist())


def test_views_write_through_and_copies_convert(device):
    matrix = NVMatrix.zeros(3, 4, "bf16", device)
    matrix[1:, 1:3] = [[1, 2], [3, 257]]
    matrix[0] += 5
    assert matrix.copy("float64", "cpu").numpy().tolist() == [[5, 5, 5, 5], [0, 1, 2, 0], [0, 3, 256, 0]]


def test_mismatches_are_data_errors():
    matrix = NVMatrix.zeros(2, 3, device="cpu")
    for action, message in [
        (lambda: matrix + NVMatrix.zeros(2, 2, device="cpu"), "must be 2x3"),
        (lambda: matrix @ matrix, "right factor must be 3x3"),
        (lambda: matrix + matrix.copy("float64"), "but is 2x3 float64"),
        (lambda: NVMatrix([1, 2]), "two dimensions"),
        (lambda: matrix.copy("float16"), "unknown element type"),
    ]:
        with pytest.raises(convnet.DataError, match=message):
            action()


def test_a_texture_is_cached_and_a_misaligned_view_falls_back(gpu):
    whole = NVMatrix.empty(17, 8, device=gpu).fill_normal()
    assert whole.texture is not None
    assert whole.texture == whole.texture
    view, pool, before = whole[1:], ops.Pool((1, 4, 4), "max", 2), ops.counters(gpu)
    assert view.texture is None
    np.testing.assert_array_equal(
        pool.forward(view, read_path="texture").numpy(), pool.forward(view.copy(), read_path="texture").numpy()
    )
    assert [ops.counters(gpu)[path] - before.get(path, 0) for path in ("read.texture", "read.restrict")] == [1, 1]


def test_a_convolution_and_its_gradients(device):
    conv = ops.Conv((2, 5, 9), 3, (3, 2), stride=(1, 2), padding=(1, 0))
    images, filters, gradients = normal(6, 2, 5, 9), normal(*conv.weight_shape), normal(6, *conv.output_shape)
    windows = sliding_window_view(np.pad(images, [(0, 0), (0, 0), (1, 1), (0, 0)]), (3, 2), (2, 3))[:, :, :, ::2]
    x, w, dy = ops.pack(images, device=device), NVMatrix(filters, device=device), ops.pack(gradients, device=device)
    wanted = np.einsum("ncyxij,cijf->nfyx", windows, filters.reshape(2, 3, 2, 3))
    np.testing.assert_allclose(ops.unpack(conv.forward(x, w), conv.output_shape), wanted, atol=1e-5)
    inner = pytest.approx((wanted * gradients).sum(), rel=1e-4)  # the three passes are adjoint
    assert (conv.input_grad(dy, w) * x).sum() == inner
    assert (conv.weight_grad(x, dy) * w).sum() == inner


def test_pooling_and_normalisation(device):
    images = normal(3, 4, 4, 6)
    x, pool, norm = (
        ops.pack(images, device=device),
        ops.Pool((4, 4, 6), "max", 2),
        ops.CrossMapNorm((4, 4, 6), 9, 0.9, 0.5),
    )
    maxima = images.reshape(3, 4, 2, 2, 3, 2).max(axis=(3, 5))
    np.testing.assert_array_equal(ops.unpack(pool.forward(x), pool.output_shape), maxima)
    assert (pool.input_grad(x, pool.forward(x)) * x).sum() == pytest.approx((maxima**2).sum(), rel=1e-5)
    denominators = 1 + 0.1 * (images**2).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(ops.unpack(norm.forward(x), (4, 4, 6)), images / denominators**0.5, rtol=1e-5)
    np.testing.assert_allclose(
        ops.unpack(norm.input_grad(x, x), (4, 4, 6)), images / denominators**1.5, rtol=1e-4, atol=1e-6
    )
