"""Several labels and regression: each learns a set with a known answer, and reports in the user's terms."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import convnet
from convnet._common.config import read_spec, shipped_nets
from convnet.data.heads import answer_of, with_head
from convnet.training.measures import average_precision, class_scores, label_scores, regression_scores
from samples import INPUTS, classifier, learnable, make_net, write, write_class_folders

COLOURS = ["blue", "green", "red"]


def write_squares(count=160):
    """Each image has a square of some of three colours, on a grey whose brightness gives its price."""
    random, rows = np.random.default_rng(0), ["file,tags,blue,green,red,price,year"]
    Path("set").mkdir()
    for number in range(count):
        grey, present = random.integers(20, 120), random.random(3) < 0.5
        pixels = np.clip(grey + random.normal(0, 3, (12, 12, 3)), 0, 255).astype(np.uint8)
        for place in np.flatnonzero(present):
            pixels[4 * place : 4 * place + 4, 4:8, 2 - place] = 255
        Image.fromarray(pixels).save(f"set/{number}.png")
        tags = ";".join(np.array(COLOURS)[present])
        rows.append(f"{number},{tags},{','.join(map(str, present * 1))},{1000.5 * grey},{2000 + present.sum() / 4}")
    Path("labels.csv").write_text("\n".join(rows))
    return np.array([row.split(",")[2:] for row in rows[1:]], float)


def train_flags(device="cpu", run="epochs=25 mini=16"):
    layers = (
        "DEFAULT epsW=cosine[base=0.02;warmup=0.1] epsB=cosine[base=0.02;warmup=0.1] init=he",
        "conv type=conv inputs=data filters=8 filterSize=4 stride=4 neuron=relu",
        "out type=fc inputs=conv init=uniform",
        *classifier("conv")[1:],
    )
    net = write("net.cfg", "net version=3", f"run {run}", *INPUTS, *layers)
    return ["--layer-def", net, "--data-path=set", "--save-file=run", "--device", device]


def rows_of(outcome):
    return [json.loads(line) for line in outcome.out.splitlines()]


@pytest.mark.parametrize("target", ["tags", "blue,green,red"])
def test_several_labels_are_learnt(command, device, target):
    truth = write_squares()
    log = command(*train_flags(device), "--labels=labels.csv", "--target", target, "--held-out=0.25")
    assert ("with any of 3 labels" in log.out, "held-out images: mAP 1\n" in log.out, log.err) == (True, True, "")
    metrics = json.loads(command("test", "run", "--json").out)["metrics"]
    assert (metrics["map"], metrics["f1"]) == (1, 1)
    assert {name: (own["ap"], own["precision"], own["recall"]) for name, own in metrics["per_class"].items()} == (
        dict.fromkeys(COLOURS, (1, 1, 1))
    )
    files = [f"set/{number}.png" for number in range(20)]
    for row, present in zip(rows_of(command("predict", "run", *files, "--json")), truth, strict=False):
        assert sorted(row["labels"]) == [name for name, flag in zip(COLOURS, present, strict=False) if flag]
    np.testing.assert_array_equal(convnet.load("run").predict(files) > 0.5, truth[:20, :3])


def test_regression_is_learnt_and_answers_in_the_users_units(command, refused, device):
    truth = write_squares()[:, 3:]
    flags = train_flags(device, "epochs=25 mini=16 random-flip=1 image-size=12 inner-size=8")
    command(*flags, "--labels=labels.csv", "--target=price,year", "--held-out=0.25")
    net = convnet.load("run")
    assert (net.preprocessing.random_flip, net.preprocessing.crop) == (False, (12, 12))
    metrics = json.loads(command("test", "run", "--json").out)["metrics"]
    assert min(column["r2"] for column in metrics["per_column"].values()) > 0.97
    files = [f"set/{number}.png" for number in range(160)]
    answers = [
        [row["values"][key] for key in ("price", "year")]
        for row in rows_of(command("predict", "run", *files, "--json"))
    ]
    assert (np.abs(answers - truth).mean(axis=0) < 0.15 * truth.std(axis=0)).all()
    np.testing.assert_allclose(net.predict(files), answers, rtol=0.01)
    everything = json.loads(command("test", "run", "--json", "--held-out=0").out)["metrics"]
    assert everything["per_column"]["year"]["mae"] == pytest.approx(np.abs(answers - truth).mean(axis=0)[1], rel=0.05)
    assert command(*flags, "--epochs=26").err == ""
    assert "--task cannot be changed" in refused(*flags, "--task=classify")


def test_tasks_from_python():
    truth = write_squares()
    layers = train_flags()[1]
    data = convnet.open_data("set", labels="labels.csv", target="price")
    scaled = convnet.Preprocessing(data.shape, mean=data.mean, std=data.std)
    options = {"inputs": [data.shape, 1], "task": data.task, "preprocessing": scaled, "batch_size": 16, "device": "cpu"}
    images = np.stack([np.asarray(Image.open(f"set/{number}.png")) for number in range(160)])
    arrays = [images.transpose(0, 3, 1, 2), truth[:, 3]]
    for given in (data.train, arrays):
        net = convnet.Net(layers, **options)
        with pytest.raises(convnet.DataError):  # which must leave no statistics behind
            net.fit([arrays[0][:, :2], -arrays[1]])
        net.fit(given, 15)
        assert np.abs(net.predict(list(images))[:, 0] - truth[:, 3]).mean() < 0.15 * truth[:, 3].std()
        assert max(net.evaluate(each)["sqerr"][0] for each in (arrays, data.validation)) < 0.03


@pytest.mark.parametrize(
    ("labels", "task", "names"),
    [
        (np.linspace(0.5, 9, 20), "regress", ["0"]),
        (np.tri(20, 3), "multilabel", ["0", "1", "2"]),
        (np.full((20, 6, 5), 255), "segment", ["0", "1"]),
    ],
)
def test_tasks_from_arrays(labels, task, names):
    for asked in (None, task)[task == "segment" :]:
        data = convnet.open_data((learnable(20)[0], labels), task=asked, held_out=0)
        assert (data.task, data.class_names) == (task, names)
    held = data._contents.task.in_users_units(data.train._arrays[1]).reshape(labels.shape)
    np.testing.assert_allclose(held, labels / (255 if task == "segment" else 1), atol=1e-5)


@pytest.mark.parametrize("name", shipped_nets())
@pytest.mark.parametrize("task", ["classify", "multilabel", "regress"])
def test_every_shipped_classifier_takes_every_head(name, task):
    spec = read_spec(name, None, None, False)
    if '"cost.logreg"' not in spec.to_json() or '"fc"' not in spec.to_json():
        pytest.skip("not a classifier")
    inputs = [[1 if name == "demo" else 3, 224, 224], [1 if task == "classify" else 3]]
    graph = convnet._core.Graph(
        with_head(spec, inputs, task, 3, name, resizes=True), inputs, convnet._core.GraphOptions(3, 0, None)
    )
    assert graph.nodes()[answer_of(graph, task)]["shape"] == [3]


def test_a_shipped_classifier_takes_soft_labels():
    images, labels = learnable(32, (3, 8, 8))
    options = {"classes": 4, "device": "cpu", "preprocessing": convnet.Preprocessing((3, 8, 8), scale=0.01)}
    hard, soft = (convnet.Net("small-images", inputs=[(3, 8, 8), size], **options) for size in (1, 4))
    shares = 0.75 * np.eye(4)[labels] + 0.25 * np.eye(4)[labels[::-1]]
    losses = [hard.evaluate([images, each])["logprob"][0] for each in (labels, labels[::-1])]
    assert soft.evaluate([images, shares])["logprob"][0] == pytest.approx(np.dot(losses, [0.75, 0.25]))


def test_the_measures_against_known_values():
    metrics = pytest.importorskip("sklearn.metrics")
    random = np.random.default_rng(0)
    is_true, scores = random.random(200) < 0.3, random.integers(20, size=200)  # with ties
    assert average_precision(is_true, scores) == pytest.approx(metrics.average_precision_score(is_true, scores))
    true, guessed = random.normal(size=(2, 50, 2))
    ours = regression_scores(true, guessed, "ab")
    assert (ours["r2"], ours["mae"]) == pytest.approx(
        (metrics.r2_score(true, guessed), metrics.mean_absolute_error(true, guessed))
    )
    squared = metrics.mean_squared_error(true, guessed, multioutput="raw_values")
    assert ours["rmse"] == pytest.approx(np.sqrt(squared).mean())

    def columns(scores):
        return [[own[key] for own in scores["per_class"].values()] for key in ("precision", "recall", "f1", "cases")]

    labels, guesses = random.integers(4, size=(2, 200))
    ours = class_scores(labels, guesses, "abcd")
    np.testing.assert_allclose(columns(ours), metrics.precision_recall_fscore_support(labels, guesses, average=None))
    assert (ours["balanced_accuracy"], ours["f1"]) == pytest.approx(
        (metrics.balanced_accuracy_score(labels, guesses), metrics.f1_score(labels, guesses, average="macro"))
    )
    flags, chances = random.random((200, 3)) < 0.3, random.random((200, 3))
    np.testing.assert_allclose(
        columns(label_scores(flags, chances, "abc")),
        metrics.precision_recall_fscore_support(flags, chances > 0.5, average=None),
    )


def test_a_measure_without_cases_is_undefined():
    scores = class_scores(np.array([0, 0, 2]), np.array([0, 1, 0]), ["a", "a", "c", "d"])
    assert {name: (own["precision"], own["recall"]) for name, own in scores["per_class"].items()} == {
        "a": (0.5, 0.5),
        "a (1)": (0, None),
        "c": (None, 0),
        "d": (None, None),
    }
    assert scores["balanced_accuracy"] == 0.25


def test_the_json_of_a_test_of_classes(command):
    write_class_folders("set")
    next(Path("set/val/class 1").iterdir()).rename("set/val/class 3/stray.png")
    command(*train_flags(run="epochs=10 mini=8"))
    result, count = json.loads(command("test", "run", "--json").out), len(list(Path("set/val/class 3").iterdir()))
    assert (result["cases"], result["metrics"]["accuracy"]) == (30, 29 / 30)
    each, others = result["metrics"]["per_class"], len(list(Path("set/val/class 1").iterdir()))
    assert each["class 3"] == {
        "precision": 1,
        "recall": (count - 1) / count,
        "f1": (2 * count - 2) / (2 * count - 1),
        "cases": count,
    }
    assert (each["class 1"]["precision"], each["class 1"]["recall"]) == (others / (others + 1), 1)
    table = [line.split() for line in command("test", "run").out.splitlines()]
    assert ["precision", "recall", "F1", "cases"] in table
    assert ["class", "0", "1", "1", "1", str(each["class 0"]["cases"])] in table


def minibatches(data, size=16):
    return [tuple(array[first : first + size] for array in data) for first in range(0, len(data[0]), size)]


@pytest.mark.parametrize("form", ["list", "dicts", "loader"])
def test_fit_on_minibatches_is_fit_on_their_arrays(form, device):
    data = [learnable(48)[0] / np.float32(255), learnable(48)[1]]
    given = minibatches(data)
    if form == "loader":
        torch = pytest.importorskip("torch")
        given = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*map(torch.from_numpy, data)), 16)
    given = [{"image": x, "label": y} for x, y in given] if form == "dicts" else given
    whole, piecewise = (make_net(*classifier("data", keys="epsW=cosine[base=0.1]"), device=device) for _ in "ab")
    wanted, heard = whole.fit(data, 3, data, shuffle=False), []
    piecewise.fit(given, 3, given, callbacks=[lambda epoch: epoch.stop()], save_file="run")
    history = piecewise.fit(given, 3, given, callbacks=[heard.append], save_file="run")
    assert [epoch.number for epoch in heard] == [2, 3]
    np.testing.assert_allclose(piecewise.predict(given), piecewise.predict(data), atol=1e-6)
    for ours, theirs in zip(history, wanted, strict=True):
        for phase in ("train", "validation"):
            assert ours[phase]["logprob"] == pytest.approx(theirs[phase]["logprob"], rel=1e-5)
    assert piecewise.fit(data, 1, given)[0]["validation"]["logprob"] == pytest.approx(
        piecewise.evaluate(given)["logprob"]
    )


def test_a_generator_lasts_for_one_epoch():
    net, data = make_net(*classifier("data")), minibatches([learnable(32)[0] / 255, learnable(32)[1]])
    assert len(net.fit(each for each in data)) == 1
    with pytest.raises(convnet.DataError, match="a generator lasts for one epoch"):
        net.fit(iter(data), 2)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32", "float64"])
def test_a_tensor_is_borrowed_as_it_lies(dtype):
    values = np.arange(48, dtype=dtype).reshape(4, 3, 4)[1:]
    matrix, shape = convnet._core.borrow(values, "cpu")
    held = convnet._core.Dataset([matrix], False).input(0)
    assert (shape, np.shares_memory(held, values), held.tolist()) == ([3, 3, 4], True, values.reshape(3, -1).tolist())
    assert convnet._core.borrow(values[:, ::2], "cpu") is convnet._core.borrow(values.astype(np.int16), "cpu") is None


@pytest.mark.parametrize("dtype", ["uint8", "float16", "bfloat16", "float32"])
def test_a_tensor_on_the_gpu_stays_there(gpu, dtype, monkeypatch):
    torch = pytest.importorskip("torch")
    images, labels = learnable(40)
    nets = [
        make_net(*classifier("data"), device=gpu, preprocessing=convnet.Preprocessing((3, 6, 5), scale=0.01))
        for _ in "ab"
    ]
    wanted = nets[0].fit([images, labels], 2)
    tensors = [torch.as_tensor(images, device=gpu).to(getattr(torch, dtype)), torch.as_tensor(labels, device=gpu)]
    kept = convnet.Dataset(tensors)
    assert nets[1].fit(kept, 2) == wanted
    assert make_net(*classifier("data")).evaluate(kept) == make_net(*classifier("data")).evaluate([images, labels])
    monkeypatch.setattr(torch.Tensor, "cpu", lambda _: pytest.fail("it went through the host"))
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.current_stream().wait_stream(torch.cuda.default_stream())
        torch.cuda._sleep(10**8)
        late = tensors[0].flip(0)  # which is not yet written when predict is called
        np.testing.assert_array_equal(nets[1].predict(late), nets[0].predict(images[::-1]))


@pytest.mark.parametrize("target", ["tags", "price,year"])
def test_the_exported_model_answers_as_predict_does(command, target):
    runtime = pytest.importorskip("onnxruntime")
    write_squares(20)
    command(*train_flags(run="epochs=2"), "--labels=labels.csv", "--target", target)
    command("export", "run", "model.onnx")
    pixels = np.float32(Image.open("set/0.png")).transpose(2, 0, 1)[None]
    (answer,) = runtime.InferenceSession("model.onnx").run(None, {"input": pixels})
    np.testing.assert_allclose(answer, convnet.load("run", "cpu").predict("set/0.png"), rtol=1e-5)


@pytest.mark.parametrize("task", ["classify", "multilabel", "regress"])
def test_a_set_that_was_opened_apart_is_matched_to_the_net_by_name(task):
    images, labels = learnable(24, classes=3)
    targets = {"classify": labels, "multilabel": np.eye(3)[labels], "regress": labels[:, None] * [1, 10, -3.5]}[task]

    def opened(names, values):
        return convnet.open_data({"x": images, "y": values, "class_names": list(names)}, held_out=0, task=task).train

    inputs, scaled = [(3, 6, 5), targets[0].size], convnet.Preprocessing((3, 6, 5), mean=128, std=64)
    net = make_net(*classifier("data", 3), inputs=inputs, task=task, preprocessing=scaled)
    net.fit(own := opened("abc", targets))
    assert net.class_names == list("abc")
    turned = (labels + 2) % 3 if task == "classify" else targets[:, [1, 2, 0]]
    for name, costs in net.evaluate(own).items():
        assert net.evaluate(opened("bca", turned))[name] == pytest.approx(costs, rel=1e-6)
    with pytest.warns(UserWarning, match="the net has no class or target 'x'"):
        net.evaluate(opened("abx", targets))


def test_a_run_follows_its_data_to_another_place(command, refused):
    write_squares(24)
    Path("labels.csv").rename("set/labels.csv")
    command(*train_flags(run="epochs=1 mini=16"), "--labels=labels.csv", "--target=price", "--held-out=0.3")
    before = rows_of(command("test", "run", "--json"))
    Path("set").rename("moved")
    assert "name its place with --data-path" in refused("test", "run")
    assert "if it is that set, pass --held-out 0.3" in command("test", "run", "--data-path=moved").err
    assert rows_of(command("test", "run", "--json", "--data-path=moved", "--held-out=0.3")) == before
    command("--load-file=run", "--data-path=moved", "--epochs=2")
    Path("moved/labels.csv").rename("labels.csv")
    assert "name its place with --labels" in refused("test", "run")


def test_target_can_be_repeated(command):
    write_squares(8)
    flags = *train_flags(run="epochs=0"), "--labels=labels.csv"
    assert "with the targets price, year" in command(*flags, "--target=price", "--target=year").out
