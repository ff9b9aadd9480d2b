#!/usr/bin/env bash
# Builds a wheel for Linux on ARM, and runs the kernels' tests and the demo with it under QEMU. That tests results, not
# speed. It needs micromamba, and Debian's qemu-user and g++-aarch64-linux-gnu. Any arguments go to pytest.
# For Clang: CXX="clang++ --target=aarch64-linux-gnu" make test-arm
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
export CXX=${CXX:-aarch64-linux-gnu-g++}
mkdir -p "$root/build/arm"
cd "$root/build/arm"

# From a copy, since a build writes beside the source. The empty flags replace this Python's, which are for its own CPU.
rm -rf source dist
mkdir source
cp -r "$root"/{pyproject.toml,setup.py,README.md,LICENSE,framework} source
rm -f source/framework/engine/native/*.so
_PYTHON_HOST_PLATFORM=linux-aarch64 CC=$CXX CFLAGS= CXXFLAGS= LDSHARED="$CXX -shared" LDCXXSHARED="$CXX -shared" \
  LDFLAGS="-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL" \
  "$python" -m pip wheel -q --no-deps --wheel-dir dist ./source

[ -d python ] || micromamba create -q -y -p ./python --platform linux-aarch64 -c conda-forge --no-pyc python=3.11
install=("$python" -m pip install -q --upgrade --target site --python-version 3.11 --only-binary :all:)
install+=(--platform={linux,manylinux2014,manylinux_2_{24,26,27,28}}_aarch64)
[ -d site ] || "${install[@]}" "$(echo dist/*.whl)[demo]" hypothesis pytest
"${install[@]}" --no-deps dist/*.whl

rm -rf tests
cp -r "$root"/{pyproject.toml,conftest.py,tests} .
export PYTHONPATH=$PWD/site
on_arm=(qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu python/bin/python)
"${on_arm[@]}" -c 'from framework.engine.native import library; assert library.kernels().lanes() == 4'
"${on_arm[@]}" -m pytest -q "${@:-tests/engine/native}"
"${on_arm[@]}" "$root/examples/digits.py"
