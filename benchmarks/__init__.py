"""Hornbeam beside its peers. The only part of the package that runs other boosting libraries."""
