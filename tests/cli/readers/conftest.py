import pytest

from hornbeam.cli.readers import source


@pytest.fixture(params=[2**21, 200], ids=["one batch", "many batches"])
def any_batch_size(request, monkeypatch):
    monkeypatch.setattr(source, "BATCH_BYTES", request.param)
