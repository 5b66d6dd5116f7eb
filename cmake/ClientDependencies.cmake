# Finds the client library's dependencies, for this build and for
# find_package(gemmd).

# Abseil's package config sets this later, which would change every compile
# command at the second configure.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(absl CONFIG QUIET)
find_package(nlohmann_json CONFIG QUIET)
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(gemmd_xxhash QUIET IMPORTED_TARGET libxxhash)
endif()
# Protobuf 22 and later require their package config. Debian's 3.21 has none, and
# uses CMake's find module.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE QUIET)
endif()
# Debian packages the plugin separately, and gRPC's package config raises a fatal
# error if it is missing.
find_program(GEMMD_GRPC_PLUGIN grpc_cpp_plugin)
if(GEMMD_GRPC_PLUGIN AND Protobuf_FOUND)
  find_package(gRPC CONFIG QUIET)
endif()

if(NOT (absl_FOUND AND nlohmann_json_FOUND AND gRPC_FOUND AND gemmd_xxhash_FOUND))
  message(FATAL_ERROR
    "gemmd requires gRPC, Protobuf, Abseil, nlohmann-json and xxHash. "
    "On Debian or Ubuntu:\n"
    "  apt install libabsl-dev libgrpc++-dev libprotobuf-dev libssl-dev "
    "libxxhash-dev nlohmann-json3-dev pkg-config protobuf-compiler-grpc "
    "zlib1g-dev\n"
    "From conda-forge:\n"
    "  libgrpc nlohmann_json pkg-config xxhash")
endif()
