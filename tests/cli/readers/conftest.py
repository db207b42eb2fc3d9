import pytest

from hornbeam.cli.readers import source
from hornbeam.cli.readers.column_stats import Role
from hornbeam.cli.readers.opening import open_table
from hornbeam.cli.readers.options import FileOptions
from hornbeam.cli.readers.schema_inference import SchemaInference
from hornbeam.cli.readers.spool import Spool


@pytest.fixture(params=[2**21, 200], ids=["one batch", "many batches"])
def any_batch_size(request, monkeypatch):
    monkeypatch.setattr(source, "BATCH_BYTES", request.param)


@pytest.fixture
def infer(tmp_path):
    def infer(content, name="table.csv", roles=None, **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        source = open_table(path, FileOptions(**options), ["y"])
        return SchemaInference(
            source, {"y": Role(is_target=True)} | (roles or {}), (), Spool(10**6, tmp_path), 1
        )

    return infer


@pytest.fixture
def read(infer):
    return lambda *arguments, **options: infer(*arguments, **options).whole_table().to_pydict()


@pytest.fixture
def read_column(read):
    def read_column(cells, role=None, **options):
        content = "x\ty\n" + "".join(f"{cell}\t1\n" for cell in cells)
        return read(content, roles={"x": role or Role()}, **options)["x"]

    return read_column
