"""From the name of a provider to the provider."""

import re

from convnet.data.pickles import text
from convnet.data.provider import Provider, ProviderOptions
from convnet.data.recognised import RECOGNISED, RecognisedProvider
from convnet.errors import ConfigError
from convnet.legacy.providers.batch_folder import BatchFolder
from convnet.legacy.providers.cifar import CifarProvider


def make_old_provider(name: str, options: ProviderOptions) -> Provider:
    if not name:
        name = text(BatchFolder(options.flags.data_path).meta.get("dp_type"))
    if name == RECOGNISED:
        return RecognisedProvider(options)
    if name in ("cifar", "cifar-cropped"):
        return CifarProvider(options, cropped=name == "cifar-cropped")
    # The others are imported only when they are used, which keeps the start quick.
    if name == "image":
        from convnet.legacy.providers.image import ImageProvider

        return ImageProvider(options)
    if dummy := re.fullmatch(r"dummy-(lr|labeled|cn)-([1-9]\d{0,8})", name):
        from convnet.legacy.providers.dummy import DummyProvider

        return DummyProvider(options, dummy[1], int(dummy[2]))
    if ":" not in name:
        raise ConfigError(
            f"unknown data provider '{name}'; use auto, cifar, cifar-cropped, image, dummy-lr-N, dummy-labeled-N, "
            "dummy-cn-N, or module:Class for your own"
        )
    # Importing runs code, which a checkpoint or a data folder must never be able to ask for.
    if "dp_type" not in options.flags.given or options.flags.dp_type != name:
        raise ConfigError(f"the stored data provider is Python code; to import it, pass --data-provider={name}")
    from convnet.legacy.providers.users import UsersProvider

    return UsersProvider(name, options)
