"""Writes a checkpoint's net as an ONNX model, in float32 and with its preprocessing built in."""

import argparse
from pathlib import Path

import convnet
from convnet._common.progress import printable, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a checkpoint, or the folder of a run")
    parser.add_argument("output", metavar="FILE.onnx", type=Path, help="where to write")
    parser.add_argument("--layer", help="give this layer's outputs, and not the class probabilities")
    parser.add_argument("--no-preprocess", action="store_true", help="take inputs that are already cropped and scaled")


def run(arguments: argparse.Namespace) -> None:
    if arguments.output.suffix.lower() != ".onnx":  # which also keeps it from replacing a checkpoint
        raise convnet.ConfigError(f"the file to write must end in .onnx, not '{arguments.output}'")
    net = convnet.load(arguments.checkpoint, "cpu", "fp32", batch_size=1, parallel=False)
    convnet.export_onnx(net, arguments.output, layer=arguments.layer, preprocess=not arguments.no_preprocess)
    preprocessing = None if arguments.no_preprocess else net.preprocessing
    shape = ", ".join(map(str, net._core.graph.inputs[0] if preprocessing is None else preprocessing.shape))
    kind = "prepared inputs" if preprocessing is None else "pixels as they are stored, which it crops and scales"
    say(printable(f"Wrote {arguments.output}. Its input is float32 (cases, {shape}): {kind}."))
