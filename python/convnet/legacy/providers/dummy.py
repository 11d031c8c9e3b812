"""Random data of ten classes, for trying a net and checking its gradients."""

import numpy as np

from convnet import _core
from convnet.data.provider import Provider, ProviderOptions

_CLASSES = 10


class DummyProvider(Provider):
    def __init__(self, options: ProviderOptions, kind: str, size: int) -> None:
        self._draws_anew = kind == "cn"
        self._seed = options.seed
        self.inputs = [[size], [1]]
        self.class_names = [str(label) for label in range(_CLASSES)]

    def load(self, epoch: int, batch: int, test: bool) -> _core.Dataset:
        cases = 512 if self._draws_anew else 7
        random = np.random.default_rng([self._seed, epoch, batch, test] if self._draws_anew else self._seed)
        data = random.random((cases, self.inputs[0][0]), np.float32)
        return _core.Dataset([data, random.integers(_CLASSES, size=(cases, 1), dtype=np.int32)], stays_on_device=False)
