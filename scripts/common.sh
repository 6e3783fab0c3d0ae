# Sourced by the other scripts: moves to the top of the checkout and selects its .venv.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

venv=$PWD/.venv
export PATH=$venv/bin:$PATH
export UV_SYSTEM_CERTS=1 # trust what pip and apt trust

# apt_install PACKAGE...: installs those that are missing.
apt_install() {
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
}

# make_venv: the tools that any build needs, and a .venv with uv in it.
make_venv() {
  apt_install ca-certificates cmake g++ ninja-build python3 python3-venv
  [[ -x $venv/bin/uv ]] || { python3 -m venv "$venv" && "$venv/bin/pip" install -q uv; }
}

venv_install() { uv pip install -q --python "$venv/bin/python" "$@"; }

# onnx_runtime_prefix: puts ONNX Runtime's headers and libraries in .venv/onnxruntime, for C++ programs. The
# libraries are those of the installed onnxruntime-gpu wheel. That has no headers, so they come from conda-forge.
onnx_runtime_prefix() {
  local prefix=$venv/onnxruntime wheel
  command -v micromamba >/dev/null || { echo "ONNX Runtime's headers are installed with micromamba, which is missing." >&2; return 1; }
  [[ -d $prefix/include ]] || micromamba create -qy -p "$prefix" -c conda-forge --no-deps 'onnxruntime-cpp=1.24.2=*cpu' || return
  wheel=$(echo "$venv"/lib/python3*/site-packages/onnxruntime/capi)
  rm -rf "${prefix:?}/lib" && mkdir "$prefix/lib"
  ln -sr "$wheel"/libonnxruntime_providers_{cuda,shared}.so "$prefix/lib"
  ln -sr "$wheel"/libonnxruntime.so.1.* "$prefix/lib/libonnxruntime.so.1"
}

# use_checkout: Python imports Repage from this checkout, and CMake finds CUDA's headers in .venv.
use_checkout() {
  export PYTHONPATH=$PWD/python:$PWD/bench
  CMAKE_PREFIX_PATH=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  export CMAKE_PREFIX_PATH CMAKE_GENERATOR=Ninja
}

# native_build: builds everything in build/, and puts the native files in the Python package.
native_build() {
  cmake -B build
  cmake --build build
  rm -rf python/repage/native # or a source that has been deleted would still be compiled
  cmake --install build --component python --prefix python
}

# stage COMMAND...: starts it in the background. Its output is printed in one piece when it ends.
stages=()
stage() {
  (
    log=$(mktemp) start=$SECONDS
    set +e
    (set -e; "$@") >"$log" 2>&1
    status=$?
    printf '==== %s: %s after %d s\n' "$*" "$( ((status)) && echo FAILED || echo passed)" $((SECONDS - start)) >>"$log"
    cat "$log" && rm "$log"
    exit $status
  ) &
  stages+=($!)
}

# wait_for_stages: fails if any of them did, but lets all of them end.
wait_for_stages() {
  local process status=0
  for process in "${stages[@]}"; do wait "$process" || status=1; done
  stages=()
  return $status
}

# A background command ignores Ctrl-C, so pass it on as another signal.
trap 'trap - INT; kill -TERM 0' INT
