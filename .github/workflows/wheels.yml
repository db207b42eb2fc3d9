# Builds every wheel on Linux, and tests each on its own kind of machine.
name: Wheels

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python hatch_build.py --output dist
      - name: Record the models that every platform must reproduce
        run: |
          pip install dist/hornbeam-*manylinux*x86_64.whl
          python tests/platforms/digests.py > dist/digests.txt
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: dist

  test:
    needs: build
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
        runner: [ubuntu-24.04, ubuntu-24.04-arm, windows-2022, macos-14]
        include:
          - { runner: ubuntu-24.04, wheel: "manylinux*x86_64" }
          - { runner: ubuntu-24.04-arm, wheel: "manylinux*aarch64" }
          - { runner: windows-2022, wheel: win_amd64 }
          - { runner: macos-14, wheel: "macosx*arm64" }
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          name: wheels
          path: dist
      - name: Install the wheel
        run: |
          wheels=(dist/hornbeam-*${{ matrix.wheel }}.whl)
          pip install "${wheels[0]}[test]"
      - name: Compare the models with those of x86-64 Linux
        run: python tests/platforms/digests.py | diff --strip-trailing-cr dist/digests.txt -
      - name: Test
        run: pytest -q --numprocesses=auto --dist=loadfile --ignore=tests/{compiler,cuda}
