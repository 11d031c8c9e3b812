"""Reports the GPUs, the driver, what was compiled in, and what will run where."""

import argparse
import json
from typing import Any

import convnet
from convnet import NVMatrix, _core, ops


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


def _examine() -> dict[str, Any]:
    status = _core.cuda_status()
    gpus = [_core.describe_gpu(index) for index in range(status["gpus"])]
    cpu_problem = _try_out("cpu", "float32")
    return {
        "version": convnet.__version__,
        "cuda": _version(status["runtime_version"]),
        "architectures": status["architectures"].split(",") if status["architectures"] else [],
        "driver": _version(status["driver_version"]),
        "gpus": [{**gpu, "problem": _try_out(gpu["device"], gpu["dtype"])} for gpu in gpus],
        "no_gpu_reason": status["problem"] or None,
        "cpu": {
            "threads": _core.thread_count(),
            "blas": None if cpu_problem else _core.blas_file(),
            "problem": cpu_problem,
        },
        "auto_device": gpus[0]["device"] if gpus else "cpu",
    }


def run(arguments: argparse.Namespace) -> None:
    report = _examine()
    if arguments.json:
        print(json.dumps(report, indent=2))
        return
    built = f"CUDA {report['cuda']}, architectures {', '.join(report['architectures'])}"
    print(f"convnet {report['version']}, built for {built if report['cuda'] else 'the CPU only'}")
    print(f"driver: {'supports CUDA ' + report['driver'] if report['driver'] else 'none found'}")
    for gpu in report["gpus"]:
        print(f"{gpu['device']}: {gpu['name']}, capability {gpu['capability']}, {gpu['memory_mib']:,} MiB")
        works = f"trains in {gpu['dtype']} on the {gpu['backend']} back end, and in float32 on simt"
        print(f"  {gpu['problem'] or works}\n  textures up to {gpu['texture_limit_mib']:,} MiB")
    if report["no_gpu_reason"]:
        print(f"no GPU: {report['no_gpu_reason']}")
    cpu = report["cpu"]
    print(f"cpu: {cpu['threads']} threads, {cpu['problem'] or 'BLAS ' + cpu['blas']}")
    print(f"device 'auto' is {report['auto_device']}")
