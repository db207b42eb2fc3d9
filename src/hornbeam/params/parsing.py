"""Turning the names and values that callers pass into checked `Params`."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hornbeam.errors import XGBoostError
from hornbeam.params.other_libraries import parameter_advice
from hornbeam.params.specification import PARAMETERS, Params
from hornbeam.runtime.records import replaced

RawParams = Mapping[str, Any] | Iterable[tuple[str, Any]]

CANONICAL_NAMES = {alias: name for name, each in PARAMETERS.items() for alias in (name, *each.aliases)}
_DEFAULTS = Params()


def make_params(raw: RawParams | None = None, /, **more: Any) -> Params:
    """The defaults, changed by a dict or a list of pairs and then by keywords."""
    return updated(_DEFAULTS, [*pairs_of(raw or ()), *more.items()] if more else raw or {})


def updated(params: Params, raw: RawParams) -> Params:
    """`params` with new values, given under any of their names. None changes nothing."""
    values: dict[str, Any] = {}
    spellings: dict[str, str] = {}
    unknown = []
    for spelling, value in pairs_of(raw):
        name = CANONICAL_NAMES.get(spelling)
        if value is None:
            continue
        if name is None:
            _refuse_if_misspelt(spelling)
            unknown.append(spelling)
            continue
        value = parse_value(name, spelling, value)
        if name == "single_precision_histogram":
            name, value = "histogram_precision", "single" if value else "double"
        if name == "eval_metric":
            value = tuple(dict.fromkeys((*values.get(name, params.eval_metric), *value)))
        # The thread count has no bearing on results, so there a contradiction is harmless.
        elif spellings.get(name, spelling) != spelling and values[name] != value and name != "nthread":
            raise XGBoostError(
                f"{spellings[name]} and {spelling} are aliases of one parameter, but were given different "
                f"values: {values[name]!r} and {value!r}. Pass only one."
            )
        values[name], spellings[name] = value, spelling
    result = replaced(params, given=params.given.union(values), **values)
    if result.num_class > 1 and "objective" not in result.given:
        result = replaced(result, objective="multi:softmax")
    if unknown and result.validate_parameters:
        warn_unused(unknown)
    return result


def changed_names(before: Params, after: Params) -> set[str]:
    """The parameters whose values differ."""
    old, new = vars(before), vars(after)
    return {name for name in (*before.given, *after.given, "objective") if old[name] != new[name]}


def pairs_of(raw: RawParams) -> Iterable[tuple[str, Any]]:
    if type(raw) is dict or isinstance(raw, Mapping):
        return raw.items()
    try:
        return [(name, value) for name, value in raw]
    except (TypeError, ValueError):
        raise TypeError(
            f"params must be a dict or a list of (name, value) pairs, not this {type(raw).__name__}."
        ) from None


def canonical_name(spelling: str) -> str:
    """The name that an alias stands for. Any other name is returned as it is."""
    return CANONICAL_NAMES.get(spelling, spelling)


def parse_value(name: str, spelling: str, value: Any) -> Any:
    kind = PARAMETERS[name].kind
    try:
        return kind.parse(value)
    except (ValueError, TypeError, OverflowError, AttributeError, SyntaxError):
        raise XGBoostError(
            f"Invalid Input: {value!r} for parameter {spelling}: expected {kind.requirement()}."
        ) from None


def _one_slip_apart(first: str, second: str) -> bool:
    """Whether one letter was added, dropped, changed or swapped with its neighbour."""
    while first and second and first[0] == second[0]:
        first, second = first[1:], second[1:]
    swapped = first[:2] == second[1::-1] and first[2:] == second[2:]
    return swapped or first[1:] in (second, second[1:]) or first == second[1:]


def _refuse_if_misspelt(spelling: Any) -> None:
    if not isinstance(spelling, str):
        raise XGBoostError(f"Parameter names must be strings, not {spelling!r}.")
    if any(letter.isspace() for letter in spelling):
        raise XGBoostError(f'Invalid parameter "{spelling}": a name cannot contain whitespace.')
    for known in CANONICAL_NAMES:
        if _one_slip_apart(spelling.lower(), known):
            raise XGBoostError(f'Unknown parameter "{spelling}". Did you mean "{known}"?')


def warn_unused(names: Iterable[str]) -> None:
    names = sorted(set(names))
    listed, advice = ", ".join(f'"{name}"' for name in names), "".join(map(parameter_advice, names))
    warnings.warn(f"Parameters: {{ {listed} }} are not used.{advice}", UserWarning, stacklevel=4)


def unused_names(params: Params) -> list[str]:
    """The parameters that were moved off their defaults, but which this booster and objective never read."""
    booster = "gblinear" if params.booster == "gblinear" else "gbtree"
    users = (params.objective, *params.eval_metric)

    def is_read(name: str) -> bool:
        each = PARAMETERS[name]
        if each.readers:
            return any(user.startswith(each.readers) for user in users)
        return each.section.booster in (None, booster)

    return [n for n in params.given if not is_read(n) and getattr(params, n) != PARAMETERS[n].default]


def resolve_constraints(params: Params, names: Sequence[str] | None, n_features: int) -> Params:
    """Give constraints by feature number. Monotone ones cover all features, or none if all are 0."""
    monotone, groups = params.monotone_constraints, params.interaction_constraints
    if not monotone and not groups:
        return replaced(params, monotone_constraints=())
    numbers = {name: number for number, name in enumerate(names or ())}

    def number_of(feature: int | str, parameter: str) -> int:
        number = numbers.get(feature, n_features) if isinstance(feature, str) else feature
        if number >= n_features:
            raise XGBoostError(
                f"Constrained features are not a subset of training data feature names or numbers: "
                f"{parameter} has {feature!r}."
            )
        return number

    if isinstance(monotone, dict):
        by_number = {number_of(name, "monotone_constraints"): sign for name, sign in monotone.items()}
    elif len(monotone) > n_features:
        raise XGBoostError(
            f"monotone_constraints has {len(monotone)} entries, but the number of features is {n_features}."
        )
    else:
        by_number = dict(enumerate(monotone))
    signs = tuple(by_number.get(number, 0) for number in range(n_features)) if any(by_number.values()) else ()
    groups = tuple(tuple(number_of(each, "interaction_constraints") for each in group) for group in groups)
    return replaced(params, monotone_constraints=signs, interaction_constraints=groups)
