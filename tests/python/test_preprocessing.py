import itertools

import numpy as np
import pytest

import convnet
from samples import classifier, learnable, make_net, write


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


def seen_in_training(preprocessing, images, device, epochs=1, **options):
    """What a net gets of one image in each epoch: with a rate of 1 its weights take the negated input."""
    shape = preprocessing._to_core().fields()
    config = write(
        "net.cfg",
        "net version=3",
        "data type=data dataIdx=0",
        "out type=fc inputs=data outputs=1 initW=0 initB=0.5 epsB=0 epsW=1 momW=0",
        "cost type=cost.sum2 inputs=out",
    )
    net = convnet.Net(
        config,
        inputs=[(images.shape[1], *shape["crop"])],
        preprocessing=preprocessing,
        device=device,
        precision="fp32",
        **options,
    )
    zeros, seen = net.state_dict(), []
    for _ in range(epochs):
        net.load_state_dict(zeros)
        net.fit(images, verbose=False)
        seen.append(-net.state_dict()["out.weights.0"].reshape(-1, *shape["crop"]))
    return np.array(seen)


IMAGE = np.random.default_rng(0).permutation(3 * 7 * 9).reshape(1, 3, 7, 9).astype(np.uint8) + 1


def test_each_channel_has_its_own_deviation_and_checkpoints_keep_it_all(device):
    options = {"std": [1, 2, 4], "mean": 3, "random_shift": 2, "cutout": 3, "contrast": 0.25, "alternate_flip": True}
    identity_net(convnet.Preprocessing((3, 7, 9), **options), device, (3, 7, 9)).save("net.safetensors")
    net = convnet.load("net.safetensors", device, "fp32")
    wanted = (IMAGE - 3.0) / np.array([1, 2, 4]).reshape(3, 1, 1)
    np.testing.assert_array_equal(net.features(IMAGE, "data"), wanted.reshape(1, -1))
    assert all(np.all(getattr(net.preprocessing, name) == value) for name, value in options.items())


def test_shifts_reflect_at_the_edges_and_all_of_them_occur(device):
    padded = np.pad(IMAGE[0], [(0, 0), (1, 1), (1, 1)], "reflect")
    wanted = {crop(padded, y, x, False, 7, 9).astype(np.float32).tobytes() for y in range(3) for x in range(3)}
    seen = seen_in_training(convnet.Preprocessing((3, 7, 9), random_shift=1), IMAGE, device, 70)
    assert {image.tobytes() for image in seen} == wanted


def test_shifted_views_move_by_one_pixel(device):
    preprocessing = convnet.Preprocessing((3, 7, 9), random_shift=2, views=[(0, 2, True)])
    net = make_net(
        *classifier("data"), inputs=[(3, 7, 9), 1], preprocessing=preprocessing, device=device, precision="fp32"
    )
    view = crop(np.pad(IMAGE, [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect"), 0, 2, True, 7, 9)
    np.testing.assert_allclose(net.logits(IMAGE, multiview=True), net.logits(view), rtol=1e-6)


def test_flips_alternate_between_epochs(device):
    seen = seen_in_training(convnet.Preprocessing((3, 7, 9), alternate_flip=True), IMAGE, device, 4)
    assert any(np.array_equal(image, IMAGE[0]) for image in seen[:2])
    np.testing.assert_array_equal(seen[1:], seen[:-1, ..., ::-1])


def test_cutout_blanks_one_whole_square(device):
    for image in seen_in_training(convnet.Preprocessing((3, 7, 9), cutout=3), IMAGE, device, 10):
        top, left = np.argwhere(image[0] == 0)[0]
        wanted = IMAGE[0].copy()
        wanted[:, top : top + 3, left : left + 3] = 0
        assert (wanted == 0).sum() == 27
        np.testing.assert_array_equal(image, wanted)


def test_jitter_is_one_line_for_each_image_within_its_bounds(device):
    seen = seen_in_training(convnet.Preprocessing((3, 7, 9), contrast=0.2, brightness=5), IMAGE, device, 30)
    lines = np.array([np.polyfit(IMAGE.ravel(), image.ravel(), 1) for image in seen])
    np.testing.assert_allclose(seen.reshape(30, -1), lines[:, :1] * IMAGE.ravel() + lines[:, 1:], atol=1e-3)
    assert 0.15 < np.abs(lines[:, 0] - 1).max() <= 0.2
    assert 3.5 < np.abs(lines[:, 1]).max() <= 5


def test_saturation_keeps_the_grey(device):
    grey = np.einsum("c,cyx->yx", [0.299, 0.587, 0.114], IMAGE[0])
    seen = seen_in_training(convnet.Preprocessing((3, 7, 9), saturation=0.5), IMAGE, device, 20)
    factors = ((seen - grey) * (IMAGE - grey)).sum(axis=(1, 2, 3)) / ((IMAGE - grey) ** 2).sum()
    np.testing.assert_allclose(seen, grey + factors.reshape(-1, 1, 1, 1) * (IMAGE - grey), atol=1e-3)
    assert 0.3 < np.abs(factors - 1).max() <= 0.5


def test_a_resized_crop_is_a_box_of_the_image_of_the_asked_area(device):
    ramps = np.stack(np.mgrid[:40, :40]).astype(np.uint8)[None]
    seen = seen_in_training(
        convnet.Preprocessing((2, 40, 40), crop=8, random_resize=0.3, random_flip=True), ramps, device, 40
    )
    heights, widths = 8 * (seen[:, 0, 1, 0] - seen[:, 0, 0, 0]), 8 * (seen[:, 1, 0, 1] - seen[:, 1, 0, 0])
    np.testing.assert_allclose(
        np.diff(seen[:, 0], axis=1), np.broadcast_to(heights.reshape(-1, 1, 1) / 8, (40, 7, 8)), atol=1e-3
    )
    areas = heights * np.abs(widths) / 1600
    assert 0.3 - 1e-3 < areas.min() < 0.4
    assert 0.85 < areas.max() < 1 + 1e-3
    assert 10 < (widths < 0).sum() < 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"std": [1, 2]}, "each of the 3 channels needs a deviation above 0"),
        ({"std": 0}, "deviation above 0"),
        ({"random_shift": 7}, "random_shift must be from 0 to 6"),
        ({"cutout": 8}, "cutout must be from 0 to 7"),
        ({"contrast": float("nan")}, "contrast must be from 0 to 1"),
    ],
)
def test_augmentation_out_of_range_is_refused(options, message):
    with pytest.raises(convnet.ConfigError, match=message):
        identity_net(convnet.Preprocessing((3, 7, 9), **options), "cpu", (3, 7, 9))
