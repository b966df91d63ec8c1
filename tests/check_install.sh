#!/usr/bin/env bash
# Installs what "make wheels" built, and the last commit from git, and runs each outside the checkout.
# Usage: check_install.sh PYTHON...
set -euo pipefail
project=$(git rev-parse --show-toplevel)
work=$(mktemp -d)
trap '[ $? = 0 ] || tail "$work/log"; rm -rf "$work"' EXIT
cd "$work"

# As a training job might pin them. These have wheels for Python 3.10.
pins="lmdb==1.4.1 protobuf==3.20.3 click==8.1.7 numpy==1.23.5 Pillow==9.5.0"

native="leveldb lmdb minidb tar tfrecord"

# Runs a program of the environment where no compiler, and nothing else, can be found.
bare() { env PATH="$work/venv/bin" CC=/no/compiler "$@"; }

use_every_command() {
  bare python -m dbthroughput --version
  bare dbthroughput demo >demo
  for type in $native; do grep "^$type  *native " demo; done
  bare dbthroughput generate venv/db --type lmdb --records 99 --tensor u8:chw:1x2x2
  bare dbthroughput inspect venv/db --verify
  bare dbthroughput convert venv/db venv/copy --to-type leveldb
  bare db_throughput --input_db venv/copy
  for engine in native python; do
    set -- --engine $engine --decode auto --order shuffle
    bare dbthroughput run venv/db "$@" --passes 1 --output venv/run.json
    bare dbthroughput sweep venv/db venv/copy "$@" --passes 1 --runs 1
    bare dbthroughput compare venv/db venv/db "$@" --pairs 6 --tolerance 90%
    bare dbthroughput explain venv/db "$@" --budget 1s
  done
  bare dbthroughput report venv/run.json --format html | grep '<svg'
}

for python in "$@"; do
  for source in wheel sdist git; do
    rm -rf venv
    "$python" -m venv venv
    version=$(venv/bin/python --version)
    # No dependency may need a compiler or a system library.
    install="pip install --quiet --only-binary :all:"
    case $source in
      wheel)
        [[ $version != *" 3.10."* ]] || bare $install $pins
        before=$(bare pip freeze)
        bare $install "$project"/dist/*-"$(venv/bin/python -c 'import sys; print("cp3%d" % sys.version_info[1])')"-*manylinux*.whl
        test -z "$(comm -23 <(sort <<<"$before") <(bare pip freeze | sort))"
        use_every_command >log 2>&1 ;;
      sdist) venv/bin/$install --no-binary dbthroughput "$project"/dist/*.tar.gz ;;
      git) venv/bin/$install --no-binary dbthroughput "git+file://$project" ;;
    esac
    cp -r "$project/examples/zip_backend" venv/plugin
    venv/bin/pip install --quiet ./venv/plugin
    bare dbthroughput backends >listing
    grep -q '^zip ' listing
    for type in $native; do grep -q "^$type .*native, python" listing; done
    echo "ok: $source on $version"
  done
done
