"""Spark on this machine's loopback address, for the benchmark and the tests."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import hornbeam

_LOOPBACK = "127.0.0.1"


@contextlib.contextmanager
def spark_session(master: str, settings: Mapping[str, str] | None = None) -> Iterator[Any]:
    """A session in a JVM of its own, whose workers import this hornbeam. No process or file outlasts it."""
    import pyspark
    from pyspark.sql import SparkSession

    with tempfile.TemporaryDirectory() as folder:
        # A local cluster writes its executors' logs into Spark's home, so it gets one of links.
        for name in ("bin", "jars", "python"):
            Path(folder, name).symlink_to(Path(pyspark.__file__).parent / name)
        roots = [str(Path(each).parents[1]) for each in (hornbeam.__file__, __file__)]
        environment = {
            "SPARK_HOME": folder,
            "SPARK_LOCAL_IP": _LOOPBACK,
            "PYSPARK_PYTHON": sys.executable,
            "PYTHONPATH": os.pathsep.join(filter(None, [*roots, os.environ.get("PYTHONPATH")])),
        }
        defaults = {
            "spark.driver.bindAddress": _LOOPBACK,
            "spark.driver.host": _LOOPBACK,
            "spark.local.dir": folder,
            "spark.sql.warehouse.dir": folder,
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
        }
        with mock.patch.dict(os.environ, environment):
            session = (
                SparkSession.Builder()
                .master(master)
                .config(map=defaults | dict(settings or {}))
                .getOrCreate()
            )
        try:
            yield session
        finally:
            gateway = pyspark.SparkContext._gateway
            session.stop()
            gateway.shutdown()
            gateway.proc.stdin.close()  # which ends the JVM
            gateway.proc.wait()
            pyspark.SparkContext._gateway = pyspark.SparkContext._jvm = None
