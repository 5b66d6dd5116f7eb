find_package(CLI11 CONFIG REQUIRED)

# The parts that need no server, which tests/benchmarks also links.
add_library(gemmd_bench_measurement STATIC
  cpu_placement.cc csv_report.cc open_loop.cc)
target_link_libraries(gemmd_bench_measurement PUBLIC
  absl::function_ref gemmd_base)

add_executable(bench_service
  background_load.cc benchmark_config.cc idle_connections.cc main.cc
  matmul_problem.cc poisson_workload.cc request_drivers.cc servers.cc
  sweep_workload.cc tcp_echo.cc workloads.cc)
target_link_libraries(bench_service PRIVATE
  CLI11::CLI11 gemmd_bench_measurement gemmd_client gemmd_load
  gemmd_test_daemon)

if(GEMMD_CUDA)
  target_sources(bench_service PRIVATE blas_cuda.cc)
  target_link_libraries(bench_service PRIVATE CUDA::cublas CUDA::cudart_static)
else()
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(openblas REQUIRED IMPORTED_TARGET openblas)
  target_sources(bench_service PRIVATE blas_cpu.cc)
  target_link_libraries(bench_service PRIVATE PkgConfig::openblas)
endif()

# The baseline and echo servers use the same allocator as the daemon.
if(GEMMD_TCMALLOC)
  target_link_libraries(bench_service PRIVATE PkgConfig::tcmalloc)
endif()
