# shellcheck shell=bash
# Functions that install the dependencies of ./run, which sources this file. Each
# is idempotent, and adds the programs that it installs to the PATH.

source_directory=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
venv_directory=$source_directory/.venv

exit_with_error() {
  echo "run: $*" >&2
  exit 1
}

# The lock serializes concurrent ./run commands, because apt-get does not wait for
# its own locks.
run_apt_get() {
  local sudo=()
  ((EUID == 0)) || sudo=(sudo)
  flock "$source_directory/scripts" \
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@" >&2
}

install_apt_packages() {
  command -v apt-get >/dev/null ||
    exit_with_error "apt-get not found; install the equivalents of these packages and run cmake: $*"
  local package missing_packages=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>&1) == installed ]] ||
      missing_packages+=("$package")
  done
  ((${#missing_packages[@]} > 0)) || return 0
  echo "Installing ${missing_packages[*]}" >&2
  run_apt_get update
  run_apt_get install --yes --no-install-recommends "${missing_packages[@]}"
}

# Usage: install_conda_environment NAME ENVIRONMENT_FILE [PACKAGE_SPEC...]
# Creates .conda/NAME, or re-creates it if the file or the specs have changed.
install_conda_environment() {
  local prefix=$source_directory/.conda/$1 file=$source_directory/$2 specs=("${@:3}")
  local requested_specs
  requested_specs=$(cat "$file" && echo "${specs[*]}")
  if [[ ! -f $prefix/requested_specs || $(<"$prefix/requested_specs") != "$requested_specs" ]]; then
    command -v micromamba >/dev/null ||
      exit_with_error "micromamba not found on the PATH; it installs $2 from conda-forge"
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" --file "$file" "${specs[@]}" >&2
    echo "$requested_specs" >"$prefix/requested_specs"
  fi
  PATH=$prefix/bin:$PATH
}

# Installs into .venv with uv, which links files from its cache instead of
# unpacking each wheel again. The arguments are those of `uv pip install`.
install_python_packages() {
  # The lock is needed because CI runs the linters concurrently with the tests.
  mkdir -p "$venv_directory"
  {
    flock 9
    if [[ ! -x $venv_directory/bin/uv ]]; then
      install_apt_packages python3-dev python3-venv
      /usr/bin/python3 -m venv "$venv_directory"
      "$venv_directory/bin/pip" install --quiet uv >&2
    fi
  } 9>"$venv_directory/install.lock"
  "$venv_directory/bin/uv" pip install --quiet --python "$venv_directory" "$@" >&2
  PATH=$venv_directory/bin:$PATH
}

install_python_tools() {
  install_python_packages --requirement "$source_directory/tests/requirements.txt"
}

# Exits unless $CXX, which may include flags, is GCC 13 or later.
check_compiler_version() {
  local compiler version
  read -ra compiler <<<"${CXX:-c++}"
  [[ -n ${CXX:-} ]] || command -v c++ >/dev/null || install_apt_packages g++
  version=$("${compiler[@]}" -dumpversion)
  ((${version%%.*} >= 13)) || exit_with_error "${compiler[0]} is version $version, but gemmd requires GCC 13 or later.
Set CXX to a newer g++. Debian 12 packages none; to use conda-forge's:
  micromamba create --yes --prefix ~/gcc --channel conda-forge gxx_impl_linux-64=16
  export CXX=\"\$HOME/gcc/bin/x86_64-conda-linux-gnu-g++ --sysroot=/\"
Or set GEMMD_PRESET=conda, which takes the compiler and the libraries from conda-forge."
}

# Installs CMake into .venv unless the cmake on the PATH is recent enough.
install_cmake() {
  local minimum_version=4.4 version
  version=$(cmake --version 2>/dev/null | awk 'NR == 1 { print $3 }') || version=0
  printf '%s\n' "$minimum_version" "$version" | sort --version-sort --check=quiet ||
    install_python_packages "cmake~=$minimum_version.0"
}

install_build_dependencies() {
  check_compiler_version
  install_apt_packages g++ ninja-build pkg-config libabsl-dev libcivetweb-dev \
    libcli11-dev libcurl4-openssl-dev libgmock-dev libgoogle-perftools-dev \
    libgrpc++-dev libgtest-dev libhwy-dev libmicrohttpd-dev libopenblas-dev \
    libprotobuf-dev libspdlog-dev libssl-dev libxxhash-dev nlohmann-json3-dev \
    prometheus-cpp-dev protobuf-compiler-grpc zlib1g-dev
  install_cmake
}

# Later releases of perf_analyzer require a newer glibc than Debian 12's.
install_perf_analyzer() {
  local directory=$venv_directory/analyzer
  install_apt_packages libb64-0d
  [[ -d $directory ]] || "$venv_directory/bin/pip" install --quiet --no-deps \
    --target "$directory" tritonclient==2.41.1 nvidia-cuda-runtime-cu12 >&2
  PATH=$directory/bin:$PATH
  export LD_LIBRARY_PATH=$directory/nvidia/cuda_runtime/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# Extracts Debian's package, because installing it would start a server.
install_prometheus() {
  local directory=$source_directory/.conda/deploy/prometheus
  if [[ ! -x $directory/usr/bin/promtool ]]; then
    mkdir -p "$directory"
    run_apt_get update
    (cd "$directory" && apt-get -qq download '?name("^(prometheus|promtool)$")')
    find "$directory" -maxdepth 1 -name '*.deb' -exec dpkg-deb --extract {} "$directory" \;
  fi
  PATH=$directory/usr/bin:$PATH
}
