"""Other libraries' tensors as NumPy arrays, through DLPack, without importing those libraries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_HOST_DEVICES = (1, 3)  # DLPack's kDLCPU and kDLCUDAHost


def to_numpy(values: Any) -> NDArray[Any]:
    """Shares the memory of a tensor on the host, and copies one from a GPU."""
    if isinstance(values, np.ndarray) or not hasattr(values, "__dlpack__"):
        return np.asarray(values)
    if hasattr(values, "detach"):  # PyTorch exports no tensor that needs a gradient, and NumPy has no bfloat16
        values = values.detach().cpu()
        values = values.float() if str(values.dtype).endswith("bfloat16") else values
    if values.__dlpack_device__()[0] in _HOST_DEVICES:
        return np.from_dlpack(values)
    if hasattr(values, "get"):  # CuPy, whose older releases cannot copy through DLPack
        return np.asarray(values.get())
    return np.from_dlpack(values, device="cpu")
