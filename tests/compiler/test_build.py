"""Linking for each platform. A few tasks stand for all, among them one with a large stack frame."""

import json
import struct

import pytest

import hatch_build
from hornbeam.runtime.discovery import cpu_tasks
from hornbeam.runtime.library import checksum, symbol_of
from hornbeam.runtime.processor import BUILD_SETTING, X86_LEVELS
from tests.processes import run

pytest.importorskip("ziglang", reason="linking needs the `wheels` extra")

# The start of each file, where its machine is named, that name, and what else it must mention.
FORMATS = {
    "linux-x86_64": (b"\x7fELF", lambda _: 18, b"\x3e\0", b"libc.so.6"),
    "linux-aarch64": (b"\x7fELF", lambda _: 18, b"\xb7\0", b"libc.so.6"),
    "windows-x86_64": (
        b"MZ",
        lambda file: struct.unpack_from("<I", file, 60)[0] + 4,
        b"\x64\x86",
        b"__chkstk",
    ),
    "macos-arm64": (b"\xcf\xfa\xed\xfe", lambda _: 4, b"\x0c\0\0\1", b"\xfa\xde\x0c\xc0"),  # a signature
}


@pytest.mark.parametrize("platform", hatch_build.PLATFORMS)
def test_a_library_is_in_its_platforms_format(platform, tmp_path):
    level = hatch_build.PLATFORMS[platform][1][0]
    names = [each.name for each in cpu_tasks() if "sum_rows" in each.name][:1]
    names.append("hornbeam.runtime.threads._serve")
    code = """
        import pathlib, sys
        from hornbeam.compiler.build import build_library
        build_library(sys.argv[1], pathlib.Path(sys.argv[2]), sys.argv[3:])
    """
    run(code, platform, tmp_path, *names, prelude="", NUMBA_BOUNDSCHECK=None, **{BUILD_SETTING: level})
    manifest = json.loads((tmp_path / f"{level}.json").read_text())
    assert checksum(tmp_path / manifest["library"]) == manifest["checksum"]
    file = (tmp_path / manifest["library"]).read_bytes()
    magic, find_machine, machine, mention = FORMATS[platform]
    assert file.startswith(magic)
    assert file[find_machine(file) :].startswith(machine)
    assert mention in file
    assert all(symbol_of(name).encode() in file for name in names)
    assert b"PyErr" not in file


def test_the_hook_builds_every_level_that_the_package_may_choose():
    assert tuple(X86_LEVELS) == hatch_build.X86_LEVELS


def test_warmup_refuses_a_cache_that_it_cannot_write(tmp_path):
    (tmp_path / "file").touch()
    code = """
        import importlib
        warmup = importlib.import_module("hornbeam.cli.warmup")
        warmup.has_bindings = lambda: True  # so that a wheel has something to compile too
        assert not warmup.run_warmup()
    """
    assert "HORNBEAM_CACHE_DIR" in run(code, prelude="", HORNBEAM_CACHE_DIR=tmp_path / "file")[1]
