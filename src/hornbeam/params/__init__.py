"""Training parameters: one specification, from which checks, errors and the reference page derive."""

from hornbeam.params.docstrings import describe_parameters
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
from hornbeam.params.specification import PARAMETERS, Params, config_spellings, names_stored_as

__all__ = [
    "PARAMETERS",
    "Params",
    "RawParams",
    "canonical_name",
    "changed_names",
    "config_spellings",
    "describe_parameters",
    "make_params",
    "names_stored_as",
    "pairs_of",
    "resolve_constraints",
    "unused_names",
    "updated",
]
