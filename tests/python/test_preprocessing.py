import itertools

import numpy as np
import pytest

import convnet
from samples import learnable, make_net, write


def identity_net(preprocessing, device, shape):
    config = write("net.cfg", "net version=3", "data type=data dataIdx=0")
    return convnet.Net(config, inputs=[shape], preprocessing=preprocessing, device=device, precision="fp32")


def crop(images, top, left, flip, height, width):
    return images[..., top : top + height, left : left + width][..., :: -1 if flip else 1]


def test_tests_take_the_centre_less_the_centre_of_the_mean(device):
    images, mean = learnable(9, (3, 7, 9))[0], np.arange(3 * 7 * 9).reshape(3, 7, 9)
    net = identity_net(convnet.Preprocessing((3, 7, 9), crop=(4, 5), mean=mean, scale=0.5, shift=1), device, (3, 4, 5))
    wanted = crop(images - mean, 1, 2, False, 4, 5) * 0.5 + 1
    np.testing.assert_array_equal(net.features(images, "data"), wanted.reshape(9, -1))
    np.testing.assert_array_equal(net.features(wanted, "data"), wanted.reshape(9, -1))


def test_multiview_is_the_mean_over_the_views(device):
    layers = [
        "out type=fc inputs=data outputs=4 initW=0.002",
        "probs type=softmax inputs=out",
        "logprob type=cost.logreg inputs=labels,probs",
    ]
    net = make_net(
        *layers,
        inputs=[(3, 4, 4), 1],
        preprocessing=convnet.Preprocessing((3, 8, 8), crop=4),
        device=device,
        precision="fp32",
    )
    images, labels = learnable(20, (3, 8, 8))
    corners = [(0, 0), (0, 4), (2, 2), (4, 0), (4, 4)]
    wanted = np.mean([net.predict(crop(images, *corner, flip, 4, 4)) for corner in corners for flip in (0, 1)], axis=0)
    np.testing.assert_allclose(net.predict(images, multiview=True), wanted, rtol=1e-5)
    loss = net.evaluate([images, labels], multiview=True)["logprob"][0]
    assert loss == pytest.approx(-np.log(wanted[np.arange(20), labels]).mean(), rel=1e-5)


def training_inputs(preprocessing, image, shape, steps, device):
    """What the net saw of one image in each step: the step of a linear layer whose gradient is its input."""
    layers = [
        "out type=fc inputs=data outputs=1 initW=0 initB=0.5 epsW=1 momW=0 epsB=0",
        "cost type=cost.sum2 inputs=out",
    ]
    config = write("net.cfg", "net version=3", "data type=data dataIdx=0", *layers)
    net = convnet.Net(
        config, inputs=[shape], preprocessing=preprocessing, device=device, precision="fp32", batch_size=1
    )
    start = net.state_dict()
    for _ in range(steps):
        net.load_state_dict(start)
        net.train_step(image[None])
        yield -net.state_dict()["out.weights.0"].reshape(shape)


def test_training_draws_every_crop_and_flip_and_subtracts_the_unflipped_mean(device):
    image, mean = np.arange(2 * 4 * 5).reshape(2, 4, 5), np.arange(2 * 3 * 3).reshape(2, 3, 3) * 100
    preprocessing = convnet.Preprocessing((2, 4, 5), crop=3, mean=mean, random_crop=True, random_flip=True)
    seen = {tuple(inputs.flat) for inputs in training_inputs(preprocessing, image, (2, 3, 3), 200, device)}
    choices = itertools.product(range(2), range(3), (False, True))
    assert seen == {tuple((crop(image, *choice, 3, 3) - mean).flat) for choice in choices}


def test_colour_noise_has_the_covariance_of_its_basis(device):
    basis = np.array([[3.0, 1, 0], [0, 2, 0], [-1, 0, 1]])
    preprocessing = convnet.Preprocessing((3, 1, 5), color_noise=0.5, color_basis=basis)
    seen = np.array(list(training_inputs(preprocessing, np.full((3, 1, 5), 30), (3, 1, 5), 1500, device)))
    assert np.ptp(seen, axis=3).max() == 0
    shifts = (seen[:, :, 0, 0] * 1.5 - 30) / 0.5
    np.testing.assert_allclose(shifts.mean(axis=0), 0, atol=0.3)
    np.testing.assert_allclose(np.cov(shifts.T), basis @ basis.T, atol=1)
