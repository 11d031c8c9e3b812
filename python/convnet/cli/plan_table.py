"""`convnet describe --plan`: the fused operations of a step."""

import json
from collections.abc import Sequence
from typing import Any

from convnet import _core
from convnet._common.progress import printable, say
from convnet.errors import ConfigError

_PRECISIONS = {"cpu": ("fp32", "bf16", "fp64"), "simt": ("bf16", "fp32"), "sm80": ("bf16",), "sm90": ("bf16",)}


def print_columns(rows: Sequence[Sequence[str]], sides: str) -> None:
    widths = [max(len(row[column]) for row in rows) for column in range(len(sides))]
    for row in rows:
        say("  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)).rstrip())


def describe_plan(graph: _core.Graph, backend: str, precision: str, cases: int, training: bool) -> dict[str, Any]:
    if backend == "auto":
        backend = "sm90" if precision in ("auto", "bf16") else "simt" if precision == "fp32" else "cpu"
    if backend not in _PRECISIONS:
        raise ConfigError(f"unknown back end '{printable(backend)}'; use auto, cpu, simt, sm80 or sm90")
    precision = _PRECISIONS[backend][0] if precision == "auto" else precision
    if precision not in _PRECISIONS[backend]:
        raise ConfigError(f"the back end {backend} cannot run {precision}; use {' or '.join(_PRECISIONS[backend])}")
    operations, arena_bytes = graph.plan(backend, precision, cases, training, _core.Fusion.ALL)
    return {
        "backend": backend,
        "precision": precision,
        "mini": cases,
        "flops": sum(operation["flops"] for operation in operations),
        "bytes": sum(operation["bytes"] for operation in operations),
        "arena_bytes": arena_bytes,
        "operations": operations,
    }


def print_plan(plan: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(plan, indent=2))
        return
    rows = [["operation", "kernel", "stream", "FLOPs", "bytes"]]
    for op in plan["operations"]:
        kernel = " > ".join([*op["prologue"], op["name"], *op["epilogue"]])
        rows.append(
            [
                printable(op["label"]),
                kernel,
                op["stream"],
                f"{op['flops']:,}" if op["flops"] else "",
                f"{op['bytes']:,}",
            ]
        )
    rows.append([f"total of {len(plan['operations'])}", "", "", f"{plan['flops']:,}", f"{plan['bytes']:,}"])
    print_columns(rows, "<<<>>")
    print(
        f"\nOne step of {plan['mini']} cases on {plan['backend']} in {plan['precision']}, "
        f"in an arena of {plan['arena_bytes']:,} bytes.\n"
        "FLOPs are those of convolutions and matrix products. Bytes count each operand once."
    )
