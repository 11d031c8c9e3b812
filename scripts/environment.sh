# Sourced by the scripts beside it: makes .venv in the checkout, and builds and installs the package there.
# A second run only rebuilds what has changed.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export CONVNET_BUILD_DIR=$root/build/venv

if [ ! -e "$root/.venv/bin/pip" ]; then
  "${PYTHON:-python3}" -m venv "$root/.venv"
fi
export PATH=$root/.venv/bin:$PATH
python -m pip install --quiet "pip>=25.1" "setuptools>=77"

install_group() { python -m pip install --quiet --group "$root/pyproject.toml:$1"; }

# For this machine's GPUs alone, which is several times quicker than for all. With none, 90 compiles every kernel once.
if [ -z "${CONVNET_ARCHITECTURES:-}" ]; then
  found=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -E '^[0-9.]+$' | sort -u | paste -sd, || true)
  export CONVNET_ARCHITECTURES=${found:-90}
fi

# Where the system lacks zlib's header, the distribution's package needs no root to unpack. dpkg itself needs the library.
if ! echo '#include <zlib.h>' | "${CXX:-c++}" -E -x c++ - >/dev/null 2>&1 && [ -z "${ZLIB_ROOT:-}" ]; then
  export ZLIB_ROOT=$root/build/zlib
  if [ ! -e "$ZLIB_ROOT/lib/libz.so" ]; then
    mkdir -p "$ZLIB_ROOT/lib"
    (cd "$ZLIB_ROOT" && apt-get download zlib1g-dev && dpkg -x zlib1g-dev_*.deb . && ln -sfn usr/include include &&
      ln -sf "$("${CXX:-c++}" -print-file-name=libz.so.1)" lib/libz.so) ||
      { echo "convnet needs zlib's header; install your distribution's package of it." >&2; exit 1; }
  fi
fi

# Takes the extras to install, such as "[demo]".
install_package() {
  install_group build
  echo "Building convnet; the first time takes a few minutes." >&2
  rm -rf "$root"/build/lib.*  # where setuptools would keep modules that have since been removed
  python -m pip install --quiet --no-build-isolation "$root${1:-}"
}
