name: wheels
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  wheels:
    runs-on: ubuntu-latest
    # A wheel needs a C library as new as the one that built it, so build on an old one.
    container: quay.io/pypa/manylinux_2_28_x86_64
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: git config --global --add safe.directory '*'
      - run: >-
          make check-install PYTHON=python3.12
          PYTHONS="python3.10 python3.11 python3.12 python3.13 python3.14"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
