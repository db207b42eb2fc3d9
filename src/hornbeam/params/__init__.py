"""Training parameters: one specification, from which checks, errors and the reference page derive."""

from hornbeam.params.parsing import (
    RawParams,
    canonical_name,
    changed_names,
    make_params,
    pairs_of,
    resolve_constraints,
    unused_names,
    updated,
)
from hornbeam.params.specification import PARAMETERS, Params

__all__ = [
    "PARAMETERS",
    "Params",
    "RawParams",
    "canonical_name",
    "changed_names",
    "make_params",
    "pairs_of",
    "resolve_constraints",
    "unused_names",
    "updated",
]
