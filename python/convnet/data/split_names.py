"""What people call the parts of a data set."""

import re

TRAINING = ("train", "training", "trn", "trainval")
# In the order that they are preferred for a run's tests.
TESTING = ("val", "valid", "validation", "validate", "dev", "eval", "evaluation", "holdout", "test", "testing")

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ENDINGS = re.compile(r"(set|data|images|imgs|split)$")


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORDS.findall(name)]


def part_named(name: str) -> str | None:
    """The word of TRAINING or TESTING in a name such as seg_train, TestSet or val2017."""
    words = {_ENDINGS.sub("", word) for word in words_of(name)}
    found = [word for word in (*TRAINING, *TESTING) if word in words]
    is_mixed = any(word in TRAINING for word in found) and any(word.startswith("test") for word in found)
    return found[0] if found and not is_mixed else None
