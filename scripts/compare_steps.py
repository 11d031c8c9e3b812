"""Times a training step of convnet and of torch_peer.py in turn, on one device. It needs torchvision.

    python scripts/compare_steps.py resnet18 resnet50 resnet50@8

A number after @ replaces the net's usual minibatch. On a GPU, the peer first compiles several nets side by side, which
fills its cache; those runs' times are dropped. The ratio is above 1 where convnet is faster.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from convnet.bench.nets import NETS, time_step

PEER = Path(__file__).with_name("torch_peer.py")


def net_and_batch(text: str) -> tuple[str, int]:
    name, _, batch = text.partition("@")
    if name not in NETS:
        raise argparse.ArgumentTypeError(f"'{name}' is none of {', '.join(NETS)}")
    return name, int(batch) if batch else NETS[name].batch


def time_peer(name: str, batch: int, device: str) -> Any:
    command = [sys.executable, str(PEER), name, f"--batch={batch}", f"--device={device}"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="+", type=net_and_batch, metavar="NET[@MINIBATCH]")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="on the CPU, the peer is eager")
    parser.add_argument("--jobs", type=int, default=4, help="nets that compile at once, and share the GPU's memory")
    arguments = parser.parse_args()
    if arguments.device == "cuda":
        with ThreadPoolExecutor(arguments.jobs) as pool:
            list(pool.map(lambda net: time_peer(*net, "cuda"), arguments.nets))
    print("| Net, minibatch | ms | PyTorch, ms | Ratio | MiB | PyTorch, MiB |\n|---|--:|--:|--:|--:|--:|")
    for name, batch in arguments.nets:
        peer = time_peer(name, batch, arguments.device)
        ours = time_step(name, replace(NETS[name], batch=batch), {"device": arguments.device})
        cells = [
            f"`{name}`, {batch}",
            ours["ms"],
            peer["ms"],
            f"{peer['ms'] / ours['ms']:.2f}",
            ours["mib"],
            peer["mib"],
        ]
        print("|", " | ".join(str(cell or "") for cell in cells), "|", flush=True)


if __name__ == "__main__":
    main()
