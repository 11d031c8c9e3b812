"""Reports the GPUs, the driver, what was compiled in, and what will run where."""

import argparse
import json
from collections.abc import Callable
from typing import Any

import convnet
from convnet import NVMatrix, _core, ops
from convnet._common.progress import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _version(number: int) -> str | None:
    return f"{number // 1000}.{number % 1000 // 10}" if number else None


def _try_out(device: str, dtype: str) -> str | None:
    """Runs a convolution and a matrix product. Returns what went wrong, if anything."""
    try:
        ones = NVMatrix.empty(4, 4, dtype, device).fill(1)
        results = [ops.Conv((1, 2, 2), 4, 2).forward(ones, ones), ones @ ones]
        return None if all(result.sum() == 64 for result in results) else "a trial computation gave a wrong answer"
    except convnet.Error as error:
        return str(error)


def _examine_gpu(index: int) -> dict[str, Any]:
    try:
        gpu = _core.describe_gpu(index)
    except convnet.Error as error:
        return {"device": f"cuda:{index}", "problem": str(error)}
    return {**gpu, "notice": gpu["notice"] or None, "problem": _try_out(gpu["device"], gpu["dtype"])}


def _examine_library(find: Callable[[], str]) -> dict[str, str | None]:
    try:
        return {"file": find(), "problem": None}
    except convnet.Error as error:
        return {"file": None, "problem": str(error)}


def _examine() -> dict[str, Any]:
    status = _core.cuda_status()
    cpu_problem = _try_out("cpu", "float32")
    auto_device, auto_notice = _core.auto_device()
    return {
        "version": convnet.__version__,
        "cuda": _version(status["runtime_version"]),
        "architectures": status["architectures"].split(",") if status["architectures"] else [],
        "driver": _version(status["driver_version"]),
        "cublas": _examine_library(_core.cublas_file) if status["runtime_version"] else None,
        "nccl": _examine_library(_core.nccl_file),
        "nvjpeg": _examine_library(_core.nvjpeg_file) if status["runtime_version"] else None,
        "mpi": _examine_library(_core.mpi_file),
        "gpus": [_examine_gpu(index) for index in range(status["gpus"])],
        "no_gpu_reason": status["problem"] or None,
        "cpu": {
            "threads": _core.thread_count(),
            "blas": None if cpu_problem else _core.blas_file(),
            "problem": cpu_problem,
        },
        "auto_device": auto_device,
        "auto_notice": auto_notice or None,
    }


def _print_gpu(gpu: dict[str, Any]) -> None:
    if "name" not in gpu:
        say(f"{gpu['device']}: {gpu['problem']}")
        return
    say(f"{gpu['device']}: {gpu['name']}, capability {gpu['capability']}, {gpu['memory_mib']:,} MiB")
    also = ", and in float32 on simt" if gpu["dtype"] != "float32" else ""
    works = [f"trains in {gpu['dtype']} on the {gpu['backend']} back end{also}", gpu["notice"]]
    for line in filter(None, [gpu["problem"]] if gpu["problem"] else works):
        say(f"  {line}")
    say(f"  textures up to {gpu['texture_limit_mib']:,} MiB")


def run(arguments: argparse.Namespace) -> None:
    report = _examine()
    if arguments.json:
        print(json.dumps(report, indent=2))
        return
    built = f"CUDA {report['cuda']}, architectures {', '.join(report['architectures'])}"
    say(f"convnet {report['version']}, built for {built if report['cuda'] else 'the CPU only'}")
    say(f"driver: {'supports CUDA ' + report['driver'] if report['driver'] else 'none found'}")
    for title in ("cuBLAS", "nvJPEG", "NCCL", "MPI"):
        if library := report[title.lower()]:
            say(f"{title}: {library['problem'] or library['file']}")
    for gpu in report["gpus"]:
        _print_gpu(gpu)
    if report["no_gpu_reason"]:
        say(f"no GPU: {report['no_gpu_reason']}")
    cpu = report["cpu"]
    say(f"cpu: {cpu['threads']} threads, {cpu['problem'] or 'BLAS ' + cpu['blas']}")
    say(f"device 'auto' is {report['auto_device']}")
