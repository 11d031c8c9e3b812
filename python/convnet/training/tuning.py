"""The flags that change a net's keys, and those that add to its training step."""

import json
from collections import Counter
from collections.abc import Iterator

import numpy as np

from convnet import _core
from convnet._common.config import graph_options, layer_keys
from convnet._common.overrides import rate_bases, scaled_rates, set_key, values_of
from convnet._common.step_options import change_step_options
from convnet.data.provider import Provider
from convnet.data.recognised import RECOGNISED
from convnet.data.tasks import MULTILABEL, REGRESS
from convnet.errors import ConfigError
from convnet.training.flags import BALANCED, KEY_FLAGS, STEP_FLAGS
from convnet.training.recipe import Recipe

Keys = dict[str, dict[str, str]]

# Optimisers that differ here need rates of another order.
_USUAL_RATES = {"sgd": 0.01, "nesterov": 0.01, "adamw": 0.001, "muon": 0.02}
_RATE_KEYS = ("epsW", "epsB")


def _parameter_keys() -> set[tuple[str, str]]:
    """Each layer type with the keys that a stored net can change."""
    declared = _core.declarations()
    return {
        (kind["name"], key["name"])
        for kind in declared["types"]
        for key in (*kind["keys"], *declared["common_keys"])
        if key["parameter"]
    }


def _learning_rates(spec: _core.NetSpec) -> Iterator[tuple[str, str, str]]:
    """Each layer, key and schedule, but those that a rate of 0 freezes."""
    for layer, keys in layer_keys(spec).items():
        yield from ((layer, key, keys[key]) for key in _RATE_KEYS if key in keys and max(rate_bases(keys[key])) > 0)


def _set_rates(spec: _core.NetSpec, rate: str, keeps_ratios: bool) -> None:
    rates = list(_learning_rates(spec))
    if not rates:
        raise ConfigError("--lr: no layer of this net learns")
    of_weights = [text for _, key, text in rates if key == "epsW"] or [text for _, _, text in rates]
    usual = Counter(max(rate_bases(text)) for text in of_weights).most_common(1)[0][0]

    def changed(text: str) -> str:
        if "[" in rate:
            return rate
        return scaled_rates(text, float(rate) / (usual if keeps_ratios else max(rate_bases(text))))

    for key in {key for _, key, _ in rates}:
        texts = {layer: changed(text) for layer, own, text in rates if own == key}
        are_all_alike = len(set(texts.values())) == 1 and len(texts) == len(values_of(spec, f"*.{key}", "--lr"))
        for layer, text in ({"*": next(iter(texts.values()))} if are_all_alike else texts).items():
            set_key(spec, f"{layer}.{key}", text, "--lr")


def _needs_other_rates(spec: _core.NetSpec, settings: Recipe) -> bool:
    """Whether --optimizer replaces one that the file's rates were chosen for."""
    if settings.optimizer is None:
        return False
    kinds = values_of(spec, "*.optW", "--optimizer")
    before = {settings.untuned.get(layer, {}).get("optW", kind).lower() for layer, kind in kinds.items()}
    return any(_USUAL_RATES[kind] != _USUAL_RATES[settings.optimizer] for kind in before)


def _balanced_weights(settings: Recipe, provider: Provider) -> list[float]:
    if settings.dp_type != RECOGNISED:
        raise ConfigError(f"--class-weights {BALANCED} cannot count the labels of a provider's batches; give numbers")
    labels, classes = provider.load(1, 1, False).input(1), len(provider.class_names)
    if provider.record.task.kind == MULTILABEL:  # where a weight is of the positive cases
        counts = labels.sum(axis=0, dtype=np.float64)
        wanted = len(labels) - counts
    else:
        # By rows, since a count takes eight bytes for each pixel of a mask. The ignored label is past the classes.
        parts = np.array_split(labels, max(1, labels.size >> 22))
        counts = np.sum([np.bincount(part.ravel().astype(int), minlength=classes)[:classes] for part in parts], axis=0)
        wanted = np.full(classes, counts.sum() / max(int(np.count_nonzero(counts)), 1))
    return [float(share / count) if share and count else 1.0 for share, count in zip(wanted, counts, strict=True)]


def _set_class_weights(spec: _core.NetSpec, settings: Recipe, provider: Provider) -> None:
    if provider.record.task.kind == REGRESS:
        raise ConfigError("--class-weights needs classes, and this run learns amounts")
    if settings.class_weights == BALANCED:
        if not (settings.test_only and settings.counted_weights):  # whose data is not what they were counted on
            settings.counted_weights = _balanced_weights(settings, provider)
        weights = settings.counted_weights
    else:
        weights = [float(item) for item in settings.class_weights.split(",")]
    if provider.class_names and len(weights) != len(provider.class_names):
        raise ConfigError(f"--class-weights has {len(weights)} numbers, for {len(provider.class_names)} classes")
    set_key(spec, "*.classWeights", [f"{weight:.9g}" for weight in weights], "--class-weights")


def _passes(spec: _core.NetSpec, provider: Provider) -> int:
    nodes = _core.Graph(spec, provider.inputs, graph_options(len(provider.class_names), 0)).nodes()
    replicas = [len(node["gpus"]) for node in nodes if node["gpus"]]
    return max(replicas) // min(replicas)


def _apply_flags(spec: _core.NetSpec, settings: Recipe, provider: Provider, stored: Recipe | None) -> None:
    is_stored = stored is not None
    needs_other_rates = _needs_other_rates(spec, settings)
    if settings.optimizer is not None and (stored is None or settings.optimizer != stored.optimizer):
        set_key(spec, "*.optW", settings.optimizer, "--optimizer", is_stored)
        of_vectors = "nesterov" if settings.optimizer == "muon" else settings.optimizer
        set_key(spec, "*.optB", of_vectors, "--optimizer", is_stored)
    if settings.lr is not None or needs_other_rates:
        _set_rates(spec, settings.lr or str(_USUAL_RATES[settings.optimizer]), keeps_ratios=not needs_other_rates)
    if settings.wd is not None:
        set_key(spec, "*.wc", settings.wd, "--wd")
    if settings.smoothing is not None:
        set_key(spec, "*.smoothing", settings.smoothing, "--smoothing")
    if settings.class_weights:
        _set_class_weights(spec, settings, provider)
    if (settings.accumulate or 1) > 1:
        set_key(spec, "*.updatePeriod", settings.accumulate * _passes(spec, provider), "--accumulate")
    if settings.sync_batch_norm is not None:
        set_key(spec, "*.sync", settings.sync_batch_norm, "--sync-batch-norm")
    for pattern in settings.freeze or ():
        set_key(spec, f"{pattern}.frozen", True, f"--freeze {pattern}")
    changeable = {key.lower() for _, key in _parameter_keys()} if settings.assignments else set()
    for assignment in settings.assignments or ():
        target, _, value = assignment.partition("=")
        is_done = stored is not None and assignment in (stored.assignments or ())
        if not is_done or target.rpartition(".")[2].strip().lower() in changeable:
            set_key(spec, target, value, f"--set {assignment}", is_stored)


def tune(spec: _core.NetSpec, settings: Recipe, provider: Provider, stored: Recipe | None = None) -> Keys:
    """Returns what the keys were before, for untuned(). `stored` are the flags of a net that has its weights."""
    if all(getattr(settings, flag.name) is None for flag in KEY_FLAGS):
        return {}
    before = layer_keys(spec)
    _apply_flags(spec, settings, provider, stored)
    changed = {
        layer: {key: text for key, text in before.get(layer, {}).items() if keys.get(key) != text}
        for layer, keys in layer_keys(spec).items()
    }
    # A stored net has its new optimiser already.
    earlier = {layer: {"optW": keys["optW"]} for layer, keys in settings.untuned.items() if "optW" in keys}
    return {layer: kept for layer, keys in changed.items() if (kept := keys | earlier.get(layer, {}))}


def untuned(spec: _core.NetSpec, settings: Recipe, where: str) -> _core.NetSpec:
    """A stored net with its parameter keys as its files had them, so that no flag acts twice."""
    if not settings.untuned:
        return spec
    net, changeable = json.loads(spec.to_json()), _parameter_keys()
    for layer in net["layers"]:
        before = settings.untuned.get(layer["name"], {})
        layer["keys"] |= {key: text for key, text in before.items() if (layer["type"], key) in changeable}
    return _core.NetSpec.from_json(json.dumps(net), where)


def join_assignments(settings: Recipe, stored: Recipe) -> None:
    """A resumed run's --set adds to those that it had."""
    if "assignments" in settings.given:
        targets = {assignment.partition("=")[0] for assignment in settings.assignments}
        kept = [assignment for assignment in stored.assignments or () if assignment.partition("=")[0] not in targets]
        is_repeated = all(assignment in (stored.assignments or ()) for assignment in settings.assignments)
        settings.assignments = stored.assignments if is_repeated else kept + settings.assignments


def set_step_options(net: _core.Net, settings: Recipe) -> None:
    change_step_options(net, {flag.name: getattr(settings, flag.name) for flag in STEP_FLAGS})
