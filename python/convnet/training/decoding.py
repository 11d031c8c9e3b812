"""Tells how a run's streamed images are decoded, and how long it has waited for them."""

from collections.abc import Iterator
from contextlib import contextmanager

from convnet import _core
from convnet.data.streamed import Tally
from convnet.training.run_setup import Run

_PATHS = {"hardware": "by nvJPEG on the GPU's JPEG engines", "hybrid": "by nvJPEG on host threads and the GPU"}


@contextmanager
def decoding_told(run: Run) -> Iterator[None]:
    if not (parts := run.provider.streamed):
        yield
        return
    files = parts[0].core
    # A stored choice is for the kind of device that it was made on.
    is_void = run.net.device == "cpu" and "decoder" not in run.settings.given
    wanted = files.decoder if files.suits_gpu() and not is_void else _core.Decoder.host
    choice = _core.choose_decoder(run.net.device, wanted)  # which keeps its decoders for the run
    for part in parts:
        part.core.decoder = choice.decoder
    threads, path = f"on {files.threads} host threads", _PATHS.get(choice.decoder.name)
    how = f"JPEG is decoded {path}, and the rest {threads}" if path else f"all are decoded {threads}"
    reason = choice.reason if files.suits_gpu() else "the GPU does not pad, and takes only bytes in 1 or 3 channels"
    run.say(f"Streaming from the files: {how}" + f" ({reason})" * bool(reason), flush=True)
    yield
    if (all_parts := Tally.of(parts)).seconds:
        run.say(
            f"Decoded {all_parts.on_gpu:,} images with nvJPEG and {all_parts.on_host:,} on the host; "
            f"{all_parts.wait_since(Tally()):.1%} of the time was spent waiting for data"
        )
