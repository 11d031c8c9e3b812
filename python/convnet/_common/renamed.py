"""For arguments that an earlier release knew by other names."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


def earlier_keywords(**new_names: str) -> Callable[[_Function], _Function]:
    """`@earlier_keywords(old="new")` lets a caller write `old=` for `new=`."""

    def decorate(function: _Function) -> _Function:
        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            renamed = {new: keywords.pop(old) for old, new in new_names.items() if old in keywords}
            return function(*arguments, **keywords, **renamed)

        vars(call)["earlier_keywords"] = new_names
        return cast(_Function, call)

    return decorate
