import pytest


@pytest.fixture(scope="module")
def client():
    from tests.dask.clusters import running

    with running(3) as client:
        yield client
