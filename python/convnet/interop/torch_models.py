"""`convnet.from_torch` and `convnet.copy_to_torch`. They import PyTorch when they are called."""

from collections.abc import Sequence
from typing import Any

from convnet._common.arguments import sides
from convnet._common.extras import import_extra
from convnet.data.record import DataRecord
from convnet.data.tasks import REGRESS, Task
from convnet.net import Net


def from_torch(model: Any, shape: Sequence[int], **options: Any) -> Net:
    """A net with the structure and the weights of a `torch.nn.Module`, under the module's own names.

    `shape` is that of one input, such as (3, 224, 224), and `options` are those of `Net`. The net gets labels as its
    second input, and a cost for its `task`. It trains as the module does in `train()` and tests as in `eval()`.
    `logits()` gives the module's outputs, before any last softmax or neuron. The module is not changed.

    Raises ConfigError, with the module's path and the operation, for what no layers can express; and also if the net's
    outputs are not the module's, which is checked. docs/pytorch.md has the details.
    """
    import_extra("torch", "from_torch")
    from convnet.interop.modules.conversion import convert

    conversion = convert(model, _shape(shape), options.pop("task", None), goes_back=True)
    net = Net(conversion.config(), inputs=conversion.inputs, task=conversion.task, **options)
    net.load_state_dict(conversion.state())
    if conversion.task == REGRESS:  # whose targets would else be standardised, which the module knows nothing of
        as_they_are = Task(REGRESS, centres=(0.0,), spreads=(1.0,))
        net._core.set_flags(DataRecord(task=as_they_are, is_settled=False).added_to(""))
    return net


def copy_to_torch(net: Net, model: Any) -> None:
    """Copies the net's weights and running averages into the module that it was made from, or one of that structure.

    The net may have been saved and loaded since. If the module would not then give the net's outputs, this raises
    ConfigError and changes nothing.
    """
    import_extra("torch", "copy_to_torch")
    from convnet.interop.modules.copying import copy_back

    copy_back(net, model)


def _shape(shape: Sequence[int]) -> tuple[int, ...]:
    """Unlike a net's inputs, it may have any number of sides."""
    listed = shape if isinstance(shape, Sequence) and not isinstance(shape, str) and len(shape) else [shape]
    return tuple(sides(side, "each side of shape")[0] for side in listed)
