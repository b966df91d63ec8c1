#!/usr/bin/env bash
# Installs the last commit as a wheel, as an sdist and from git, and runs it outside the checkout.
# Usage: BUILD="python -m build" check_install.sh PYTHON...
set -euo pipefail
project=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

git clone --quiet "$project" "$work/clone"
$BUILD --sdist --outdir "$work" "$work/clone" >/dev/null
sdist=$(echo "$work"/*.tar.gz)
cd "$work"

for python in "$@"; do
  for source in wheel sdist git; do
    rm -rf venv wheels
    "$python" -m venv venv
    case $source in
      wheel)
        venv/bin/pip wheel --quiet --no-deps --no-cache-dir --wheel-dir wheels "$sdist"
        target=$(echo wheels/*.whl) ;;
      sdist) target=$sdist ;;
      git) target=git+file://$project ;;
    esac
    # No dependency may need a compiler or a system library.
    venv/bin/pip install --quiet --only-binary :all: --no-binary dbthroughput "$target"
    venv/bin/python -m dbthroughput --version
    venv/bin/db_throughput --version
    test "$(venv/bin/dbthroughput demo | grep -c ' native ')" = 3
    venv/bin/dbthroughput generate venv/db --type lmdb --records 9 --tensor u8:chw:1x2x2 >/dev/null
    venv/bin/dbthroughput run venv/db --decode auto --passes 1 --output venv/page.html &>/dev/null
    grep -q '<svg' venv/page.html
    echo "ok: $source on $(venv/bin/python --version)"
  done
done
