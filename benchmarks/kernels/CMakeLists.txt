find_package(CLI11 CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(openblas REQUIRED IMPORTED_TARGET openblas)

set(shape_files ../targets.csv ../cpu_targets.csv)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shape_files})
file(READ ../targets.csv gpu_shapes)
file(READ ../cpu_targets.csv cpu_shapes)
configure_file(default_shapes.h.in default_shapes.h @ONLY)

add_library(gemmd_kernel_bench STATIC baseline_comparison.cc shape.cc benchmark_operands.cc)
target_link_libraries(gemmd_kernel_bench
  PUBLIC gemmd_kernel_harness gemmd_kernels_cuda)

add_executable(bench_kernels bench_kernels.cc openblas_comparison.cc)
target_include_directories(bench_kernels PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(bench_kernels
  PRIVATE gemmd_kernel_bench gemmd_kernels_cpu CLI11::CLI11 PkgConfig::openblas)

add_executable(fit_rates fit_rates.cc)
target_link_libraries(fit_rates PRIVATE gemmd_kernels_cuda_planner)

if(GEMMD_CUDA)
  target_sources(gemmd_kernel_bench PRIVATE cublaslt_gemm.cc cuda_graph_timer.cc)
  target_link_libraries(gemmd_kernel_bench PUBLIC CUDA::cublasLt)
  target_sources(bench_kernels PRIVATE cublaslt_comparison.cc)

  add_executable(bench_plans bench_plans.cc)
  target_link_libraries(bench_plans PRIVATE gemmd_kernel_bench CLI11::CLI11)

  add_executable(bench_top_k bench_top_k.cc)
  target_link_libraries(bench_top_k PRIVATE gemmd_kernel_bench CLI11::CLI11)
else()
  target_sources(bench_kernels PRIVATE cublaslt_comparison_stub.cc)
endif()
