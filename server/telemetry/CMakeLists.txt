find_package(prometheus-cpp CONFIG REQUIRED)
# prometheus-cpp's own server cannot answer probes as conda-forge builds it.
pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET GLOBAL libmicrohttpd)

gemmd_add_library(gemmd_telemetry
  SOURCES
    metrics_http_server.cc
    metrics.cc
  DEPS
    absl::flat_hash_map
    absl::synchronization
    gemmd_kernels
    PkgConfig::microhttpd
    prometheus-cpp::core)
