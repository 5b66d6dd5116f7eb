#!/usr/bin/env bash
# Usage: lint.sh BUILD_DIRECTORY
#
# Runs every formatter check and linter, and fails if any of them fails.
# BUILD_DIRECTORY is that of the lint preset. `./run lint` installs the tools.

set -uo pipefail

build_directory=$(realpath "$1")
cd "$(dirname "$0")/.." || exit
exit_status=0
trap 'exit_status=1' ERR

read_cmake_variable() {
  sed -n "s/^$1:[A-Z]*=//p" "$build_directory/CMakeCache.txt"
}

git ls-files -z '*.cc' '*.h' '*.cu' '*.cuh' | xargs -0 clang-format-22 --dry-run --Werror
git ls-files -z run .ci/run '*.sh' | xargs -0 shellcheck
ruff check
ruff format --check
git ls-files -z '*.py' '*.pyi' ':!tests' ':!benchmarks' | xargs -0 mypy

run-clang-tidy-22 -quiet -p "$build_directory" -j "$(nproc)" \
  -extra-arg=-Wno-error '(?<!\.pb)\.c(c|xx)$'

# The compilation database has no clang command for the files below.
read -ra clang_flags <<<"$(read_cmake_variable CMAKE_CXX_FLAGS)"
clang_flags+=(-I. -isystem cmake/include -isystem "$build_directory/proto/generated")

python_include_directory=$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')
git ls-files -z 'client/python/*.cc' | xargs -0 -P "$(nproc)" -I {} \
  clang-tidy-22 --quiet {} -- "${clang_flags[@]}" -std=c++23 '-DGEMMD_VERSION=""' \
  -isystem "$(python -m nanobind --include_dir)" -isystem "$python_include_directory"

# The host-side pass parses device functions too, and unlike the device-side pass
# it accepts nvcc's "C" asm constraint. Macro arguments that are asm constraints
# cannot be parenthesized.
if [[ $(read_cmake_variable GEMMD_CUDA) == ON ]]; then
  git ls-files -z '*.cu' | xargs -0 -P "$(nproc)" -I {} \
    clang-tidy-22 --quiet --checks=-bugprone-macro-parentheses {} -- \
    "${clang_flags[@]}" -std=c++20 -x cuda --cuda-host-only \
    "--cuda-path=$(read_cmake_variable GEMMD_CUDA_TOOLKIT_DIRECTORY)" \
    -include scripts/clang_cuda_intrinsics.h
else
  echo "lint.sh: skipped the .cu files, because GEMMD_CUDA is OFF" >&2
fi

exit "$exit_status"
