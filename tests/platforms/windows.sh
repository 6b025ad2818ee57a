#!/usr/bin/env bash
# Our wheel and the test suite on Windows' Python, under Wine. Arguments go to pytest.
source "$(dirname "$0")/common.sh"
need wine "Debian's wine and wine64"
need micromamba conda-forge
WINDOWS=$ROOT/build/windows
SITE=$WINDOWS/python/Lib/site-packages

export WINEPREFIX=$WINDOWS/prefix WINEDEBUG=-all KMP_AFFINITY=disabled OMP_WAIT_POLICY=PASSIVE
export WINEPATH="Z:${WINDOWS//\//\\}\\python\\Library\\bin"
export WINEDLLOVERRIDES="mscoree,mshtml=;winedbg.exe=d;ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b"
if [ ! -f "$WINDOWS/ready" ]; then
  micromamba create --yes --quiet --root-prefix "$WINDOWS/mamba" --prefix "$WINDOWS/python" --platform win-64 \
    --channel conda-forge python=3.11 >/dev/null
  "${PIP[@]}" --upgrade --target "$SITE" --platform win_amd64 "${BASE[@]}" colorama pytest-xdist pytest-timeout \
    filelock sympy networkx jinja2 fsspec typing_extensions faster-coco-eval matplotlib pycocotools supervision flask \
    'opencv-python-headless<5' ncnn ai-edge-litert rich
  "${PIP[@]}" --upgrade --target "$SITE" --platform win_amd64 --no-deps "$(sed -n 's/^TORCH := //p' "$ROOT/Makefile")" trackers openvino
  wine reg add 'HKCU\Software\Wine' /v Version /d win10 /f </dev/null 2>&1 | cat >/dev/null
  touch "$WINDOWS/ready"
fi
install_wheel_and_leave "$SITE"
[ $# -gt 0 ] || set -- tests/platforms/installed.py tests/test_*.py
run_tests wine "$WINDOWS/python/python.exe" -m pytest -q --numprocesses 2 --dist worksteal --timeout 300 "$@"
