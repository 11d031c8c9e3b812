"""Times a training step of convnet and of torch_peer.py in turn, on one device. It needs torchvision.

    python scripts/compare_steps.py resnet18 resnet50 resnet50@8

A number after @ replaces the net's usual minibatch. The peer's nets compile side by side, and wait until all are ready.
The ratio is above 1 where convnet is faster.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from convnet.bench.nets import NETS, time_step

PEER = Path(__file__).with_name("torch_peer.py")


def net_and_batch(text: str) -> tuple[str, int]:
    name, _, batch = text.partition("@")
    if name not in NETS:
        raise argparse.ArgumentTypeError(f"'{name}' is none of {', '.join(NETS)}")
    return name, int(batch) if batch else NETS[name].batch


def start_peer(name: str, batch: int, device: str, lock: str) -> "subprocess.Popen[str]":
    command = [sys.executable, str(PEER), name, f"--batch={batch}", f"--device={device}", f"--lock={lock}"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def compare(nets: list[tuple[str, int]], device: str) -> bool:
    """Returns whether every peer ran."""
    with ExitStack() as stack:
        lock = stack.enter_context(tempfile.NamedTemporaryFile()).name
        peers = [stack.enter_context(start_peer(*net, device, lock)) for net in nets]
        ready = [peer.stdout is not None and "ready\n" in peer.stdout for peer in peers]
        for (name, batch), peer, is_ready in zip(nets, peers, ready, strict=True):
            answer = peer.communicate("\n")[0] if is_ready else ""
            if peer.wait() != 0:
                print(f"| `{name}`, {batch} | the peer failed |", flush=True)
                continue
            theirs = json.loads(answer)
            ours = time_step(name, replace(NETS[name], batch=batch), {"device": device})
            ratio = f"{theirs['ms'] / ours['ms']:.2f}"
            cells = [f"`{name}`, {batch}", ours["ms"], theirs["ms"], ratio, ours["mib"], theirs["mib"]]
            print("|", " | ".join(str(cell or "") for cell in cells), "|", flush=True)
    return all(peer.returncode == 0 for peer in peers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="+", type=net_and_batch, metavar="NET[@MINIBATCH]")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="on the CPU, the peer is eager")
    parser.add_argument("--jobs", type=int, default=4, help="nets that compile at once, and share the GPU's memory")
    arguments = parser.parse_args()
    print("| Net, minibatch | ms | PyTorch, ms | Ratio | MiB | PyTorch, MiB |\n|---|--:|--:|--:|--:|--:|")
    starts = range(0, len(arguments.nets), arguments.jobs)
    ran = [compare(arguments.nets[first : first + arguments.jobs], arguments.device) for first in starts]
    sys.exit(0 if all(ran) else 1)


if __name__ == "__main__":
    main()
