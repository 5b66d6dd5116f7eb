#!/usr/bin/env bash
# Usage: bundle.sh OUTPUT_DIRECTORY PROGRAM_PATH...
#
# Copies programs to OUTPUT_DIRECTORY/bin and their shared libraries, including
# libstdc++, to OUTPUT_DIRECTORY/lib. The target machine provides glibc, the GPU
# driver and cuBLAS. Requires patchelf.

set -euo pipefail

output_directory=$1
programs=("${@:2}")

glibc_libraries='libc|libm|libmvec|libdl|librt|libpthread|libresolv|libutil'
mapfile -t libraries < <(ldd "${programs[@]}" |
  awk '$3 ~ /^\// && !seen[$1]++ { print $3 }' |
  grep -Ev "/($glibc_libraries|libcuda|libcublas|libcublasLt)\.so")

install -D --strip -t "$output_directory/bin" "${programs[@]}"
install -D --strip -t "$output_directory/lib" "${libraries[@]}"
for file in "${programs[@]/#*\//$output_directory/bin/}" \
  "${libraries[@]/#*\//$output_directory/lib/}"; do
  patchelf --set-rpath "\$ORIGIN/../lib" "$file"
done
du -sh "$output_directory"
