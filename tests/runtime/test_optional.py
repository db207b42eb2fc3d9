import sys

import pytest

from hornbeam.runtime.optional import needs


def test_a_missing_package_is_named_as_pip_knows_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ImportError, match=r"Auto needs sklearn.*pip install scikit-learn"), needs("Auto"):
        import sklearn  # noqa: F401


def test_a_missing_part_of_hornbeam_is_not_blamed_on_the_install():
    with pytest.raises(ImportError, match=r"^No module named"), needs("Auto"):
        import hornbeam.absent  # noqa: F401
