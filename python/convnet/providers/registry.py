"""From the name of a provider to the provider."""

from convnet.errors import ConfigError
from convnet.providers.base import Provider, ProviderOptions
from convnet.providers.cifar import CifarProvider


def make_provider(name: str, options: ProviderOptions) -> Provider:
    if name in ("cifar", "cifar-cropped"):
        return CifarProvider(options, cropped=name == "cifar-cropped")
    raise ConfigError(f"unknown data provider '{name}'; use cifar or cifar-cropped")
