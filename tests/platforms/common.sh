# What arm.sh and windows.sh share. Downloads stay in build/, so only the first run waits for them.
set -euo pipefail
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
PIP=("$ROOT/.venv/bin/python" -m pip install --quiet --no-compile --python-version 3.11 --only-binary=:all:)
BASE=(llvmlite numpy onnx onnxruntime pillow platformdirs pooch pyyaml safetensors tqdm av pytest hypothesis)

need() {
  command -v "$1" >/dev/null || { echo "This needs $1, from $2." >&2; exit 1; }
}

# Installs our wheel into the folder $1, and goes to a copy of the checkout that lacks the package.
install_wheel_and_leave() {
  local scratch; scratch=$(mktemp -d)
  # shellcheck disable=SC2064
  trap "rm -rf '$scratch'" EXIT
  mkdir "$scratch/checkout"
  (cd "$ROOT" && git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$scratch/checkout")
  "${PIP[@]}" --no-deps --upgrade --target "$1" "$scratch/checkout"
  [ ! -d "$ROOT/../shared" ] || ln -s "$ROOT/../shared" "$scratch/shared"
  [ ! -f "$ROOT/weights/yolov4-tiny.weights" ] || cp "$ROOT/weights/yolov4-tiny.weights" "$scratch/checkout/weights"
  cd "$scratch/checkout"
  rm -rf darknet_py build ./*.egg-info
}

# Runs a pytest command, and fails if no test passed. The pipe is also what Wine needs as its output.
run_tests() {
  "$@" </dev/null 2>&1 | tee tests.log
  grep -Eq '[0-9]+ passed' tests.log
}
