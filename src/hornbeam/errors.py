"""The exception that hornbeam raises for bad input."""


class XGBoostError(ValueError):
    """Data, a parameter or a model file that cannot be used."""
