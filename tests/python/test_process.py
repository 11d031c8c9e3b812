"""Forks, threads, Ctrl-C, encodings, names in plots, and growth with size."""

import io
import signal
import sys
import textwrap
import time
import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import font_manager

import convnet
from convnet.plots.confusion import most_confused
from convnet.plots.text import fonts_for
from samples import INPUTS, SMALL, classifier, learnable, make_net, run_python, scaled, write, write_class_folders


def run_program(source, **environment):
    make_net(*SMALL)
    opening = "import os, signal, threading, time, numpy as np, convnet\n"
    opening += "net = convnet.Net('net.cfg', inputs=[(3, 32, 32), 1], device='cpu')\n"
    opening += "data = [np.zeros((128, 3, 32, 32), np.float32), np.arange(128) % 4]\n"
    return run_python("-W", "ignore", "-c", opening + textwrap.dedent(source), **environment).stdout.split()


def test_a_forked_child_computes_the_same():
    source = """
        wanted = net.fit(data) and net.predict(data)
        if os.fork() == 0:
            signal.alarm(20)
            print((net.predict(data) == wanted).all(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_program(source, OMP_NUM_THREADS="2") == ["True"]


def test_waiting_for_another_threads_fit_answers_ctrl_c_and_a_fork_is_told():
    source = """
        signal.alarm(30)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        state, started = net.state_dict(), threading.Event()
        threading.Thread(target=net.fit, args=(data, 10**6), kwargs={"callbacks": [lambda _: started.set()]}).start()
        started.wait()
        if is_parent := os.fork():
            os.wait()
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            net.load_state_dict(state)
        except (KeyboardInterrupt, convnet.DeviceError) as error:
            print(type(error).__name__, flush=True)
        os._exit(0)
    """
    assert run_program(source) == ["DeviceError", "KeyboardInterrupt"]


def test_ctrl_c_while_the_command_is_imported():
    Path("sitecustomize.py").write_text(
        "import os, signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "sys.addaudithook(lambda event, given: event == 'import' and given[0] == 'numpy' and os.kill(os.getpid(), 2))"
    )
    done = run_python("-m", "convnet", "doctor", check=False, PYTHONPATH=":".join([".", *sys.path]))
    assert (done.returncode, done.stderr) == (-signal.SIGINT, "")


def train_on_names(command, *names):
    write_class_folders()
    for folder in Path("photos").glob("*/class [01]"):
        folder.rename(folder.with_name(names[int(folder.name[-1])]))
    net = write("net.cfg", "net version=3", *INPUTS, *classifier("data"))
    command("--layer-def", net, "--data-path=photos", "--save-file=run", "--epochs=1")


def test_names_that_the_output_cannot_encode_are_spelt_out(command, monkeypatch):
    train_on_names(command, "猫", "犬")
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "latin-1"))
    command("predict", "run", "photos/val/猫", "--top=4")
    convnet.train(load_file="run", save_file="犬", epochs=2)
    output.flush()
    assert b"\\u732b" in output.buffer.getvalue()
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "ascii"))
    convnet.train(load_file="犬", epochs=3)
    output.flush()
    assert b"Saved checkpoint to \\u72ac" in output.buffer.getvalue()


def test_reports_and_written_files_are_spelt_out_too(command, monkeypatch):
    train_on_names(command, "猫", "犬")
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "ascii"))
    command("check-data", "photos")
    command("show", "run", "--show-preds=probs", "--output=図.png")
    output.flush()
    assert b"\\u732b" in output.buffer.getvalue()
    assert b"Wrote \\u56f3.png" in output.buffer.getvalue()


def test_control_characters_in_names_leave_a_plot_valid(command):
    train_on_names(command, "\x1b[31mcat", "<b>&--")
    command("show", "run", "--show-preds=probs", "--output=plot.svg")
    assert ElementTree.parse("plot.svg").getroot().tag.endswith("svg")


def test_a_font_is_found_for_characters_that_the_usual_one_lacks():
    assert len(fonts_for(["café"])) == 1
    rare = "\N{SCRIPT SMALL G}"  # Matplotlib ships it in another font
    family = fonts_for([rare])[1]
    assert (
        ord(rare)
        in font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family]))).get_charmap()
    )


def test_the_confusion_of_many_classes_is_drawn_for_those_that_err(command):
    assert {3000, 3999} <= set(most_confused(np.array([5, 3000]), np.array([5, 3999]), 4000))
    images, labels = learnable(4000, (1, 2, 2))[0], np.arange(4000)
    np.savez("set.npz", x_train=images, y_train=labels, x_test=images[:50], y_test=labels[:50])
    net = write("net.cfg", "net version=3", *INPUTS, *classifier("data", 4000))
    command("--layer-def", net, "--data-path=set.npz", "--save-file=run", "--epochs=1")
    tracemalloc.start()
    try:
        command("show", "run", "--show-confusion", "--output=plot.png")
        assert tracemalloc.get_traced_memory()[1] < 4000 * 4000 * 8
    finally:
        tracemalloc.stop()


def least_seconds(work):
    times = []
    for _ in range(3):
        began = time.thread_time()
        work()
        times.append(time.thread_time() - began)
    return min(times)


@pytest.mark.parametrize("call", ["fit", "predict"])
def test_a_call_takes_no_longer_after_many_epochs(call):
    net, data = make_net(*classifier("data")), scaled(2)

    def work():
        for _ in range(20):
            getattr(net, call)(data)

    early = least_seconds(work)
    net.fit(data, 3000)
    assert least_seconds(work) < 3 * early + 0.01


def test_time_grows_in_step_with_the_layers(command):
    np.savez("set.npz", *learnable(4))

    def train_and_load(layers):
        chain = [f"l{n + 1} type=fc inputs={f'l{n}' if n else 'data'} outputs=2 neuron=relu" for n in range(layers)]
        net = write("net.cfg", "net version=3", *INPUTS, *chain, *classifier(f"l{layers}"))
        command("--layer-def", net, "--data-path=set.npz", "--save-path=runs", "--epochs=1", "--device=cpu")
        convnet.load(max(Path("runs").iterdir(), key=lambda run: run.stat().st_mtime_ns), "cpu")

    assert least_seconds(lambda: train_and_load(600)) < 12 * least_seconds(lambda: train_and_load(100)) + 0.05


def test_a_header_that_is_nested_too_deeply_is_refused():
    header = b'{"a\\"[":' + b"[" * 10**5 + b"]" * 10**5 + b"}"
    Path("deep.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    with pytest.raises(convnet.DamageError, match="nested too deeply"):
        convnet.load("deep.safetensors")
