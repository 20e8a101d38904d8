#!/bin/sh
# Pin the image's dependencies from setup.cfg, with uv. Add --upgrade to move to the newest releases.
set -eu
cd "$(dirname "$0")/.."

pin() {
    # Later releases of this dependency of LiteRT exclude Python 3.11. pip enforces that, and uv does not.
    echo 'backports-strenum<1.3' | uv pip compile setup.cfg --constraints - \
        --extra report --extra sweep --extra onnx --extra litert \
        --python-version 3.11 --python-platform x86_64-manylinux_2_36 \
        --quiet --no-annotate --custom-compile-command docker/pin.sh "$@"
}

pin "$@" --output-file docker/requirements-cpu.txt
pin "$@" --extra gpu --constraints docker/requirements-cpu.txt --output-file docker/requirements-gpu.txt
