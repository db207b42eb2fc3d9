"""XGBoost's leniency about keyword-only arguments."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def keywords_by_position(function: Function) -> Function:
    """Accept keyword-only arguments by position too, with a `FutureWarning`."""
    parameters = inspect.signature(function).parameters.values()
    n_positional = sum(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)
    keywords = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]

    @functools.wraps(function)
    def lenient(*arguments: Any, **named: Any) -> Any:
        if not n_positional < len(arguments) <= n_positional + len(keywords):
            return function(*arguments, **named)
        moved = dict(zip(keywords, arguments[n_positional:], strict=False))
        warnings.warn(f"Pass `{', '.join(moved)}` as keyword args.", FutureWarning, stacklevel=2)
        return function(*arguments[:n_positional], **moved, **named)

    return cast(Function, lenient)
