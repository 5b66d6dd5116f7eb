#!/usr/bin/env bash
# Usage: build_wheel.sh [PYTHON_VERSION]
#
# Builds a wheel into build-wheel/ that bundles its shared libraries, including
# conda-forge's current gRPC. Requires micromamba.

set -euo pipefail
source_directory=$(realpath "$(dirname "$0")/../..")
python_version=${1:-$(python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')}
glibc_version=2.28
prefix=$source_directory/.conda/wheel-$python_version
temporary_directory=$(mktemp -d)
trap 'rm -r "$temporary_directory"' EXIT

[[ -d $prefix ]] || micromamba create --quiet --yes --prefix "$prefix" \
  --override-channels --channel conda-forge "python=$python_version" 'cmake>=4.4' gxx=16 \
  'libgrpc>=1.83' ninja nlohmann_json patchelf pip pkg-config \
  "sysroot_linux-64=$glibc_version" wheel xxhash zlib
export PATH=$prefix/bin:$PATH CMAKE_PREFIX_PATH=$prefix CC=gcc CXX=g++

pip wheel --quiet --no-deps --wheel-dir "$temporary_directory" "$source_directory" \
  --config-settings "build-dir=$source_directory/build-wheel/$python_version"
wheel unpack --dest "$temporary_directory" "$temporary_directory"/*.whl
wheel_directory=$(echo "$temporary_directory"/gemmd-*/)
module=$(echo "$wheel_directory"/gemmd/_core.*.so)

# nanobind and its robin_map dependency are compiled into the module.
license_directory=$(echo "$wheel_directory"/*.dist-info/licenses)
pip install --quiet --target "$temporary_directory/nanobind" nanobind
cp -R "$temporary_directory"/nanobind/nanobind-*.dist-info/licenses "$license_directory/nanobind"
sed '/\*\//q' "$temporary_directory/nanobind/nanobind/ext/robin_map/include/tsl/robin_map.h" |
  install -D -m 644 /dev/stdin "$license_directory/robin_map/LICENSE"

# Prints the license directory of the conda package that contains the file $1.
get_license_directory() {
  python -c 'import json, sys
print(json.load(open(sys.argv[1]))["extracted_package_dir"] + "/info/licenses")' \
    "$(grep -lF "\"$1\"" "$prefix"/conda-meta/*.json)"
}

# Copies the licenses of the library $1. The libstdc++ package contains only the
# GCC Runtime Library Exception, so the GPL text comes from the ld package.
copy_licenses() {
  if [[ $1 == libstdc++* ]]; then
    install -D -m 644 -t "$license_directory/libstdc++" "$prefix"/share/licenses/libstdc++/* \
      "$(get_license_directory bin/x86_64-conda-linux-gnu-ld)/COPYING3"
  else
    cp -RT "$(get_license_directory "lib/$1")" "$license_directory/${1%%[._]*}"
  fi
}

# Each library gets a unique soname, so that the dynamic loader cannot substitute
# a copy that the process has already loaded. auditwheel does the same but skips
# libstdc++, and gRPC requires a newer one than most systems have. libgcc_s is not
# bundled, because a process must have a single unwinder.
patchelf_flags=()
while read -r name path; do
  install -D --strip "$path" "$wheel_directory/gemmd/lib/gemmd-$name"
  patchelf --set-soname "gemmd-$name" "$wheel_directory/gemmd/lib/gemmd-$name"
  copy_licenses "$name"
  patchelf_flags+=(--replace-needed "$name" "gemmd-$name")
done < <(LD_LIBRARY_PATH=$prefix/lib ldd "$module" |
  awk -v prefix="$prefix/" 'index($3, prefix) == 1 && !/libgcc_s/ { print $1, $3 }')
for file in "$module" "$wheel_directory"/gemmd/lib/*; do
  patchelf "${patchelf_flags[@]}" "$file"
  patchelf --set-rpath "\$ORIGIN:\$ORIGIN/lib" "$file"
done

sed -i "/^Tag:/s/-linux_/-manylinux_${glibc_version/./_}_/" "$wheel_directory"/*.dist-info/WHEEL
wheel pack --dest-dir "$source_directory/build-wheel" "$wheel_directory"
