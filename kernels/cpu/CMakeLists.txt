find_package(hwy CONFIG REQUIRED)

gemmd_add_library(gemmd_kernels_cpu
  SOURCES
    backend.cc
    epilogue.cc
    micro_kernel.cc
    panel.cc
    blocking.cc
    gemm.cc
    top_k.cc
    thread_pool.cc
    macro_kernel.cc
  DEPS
    gemmd_kernels
    absl::function_ref
    hwy::hwy
    Threads::Threads)

# Highway's other targets lack FMA or fixed-size vectors, or add no instruction
# that these kernels use. AVX3_DL adds the VNNI dot product (vpdpwssd).
target_compile_definitions(gemmd_kernels_cpu PUBLIC HWY_WANT_AVX3_DL
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3_DL|HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR))")

# Highway compiles these once per instruction set. Their scalar loops rely on
# auto-vectorization, whose if-conversion requires -fno-trapping-math.
set_source_files_properties(epilogue.cc micro_kernel.cc panel.cc PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-trapping-math"
  SKIP_UNITY_BUILD_INCLUSION ON)

# Highway includes each source file again, by name, for each instruction set.
target_include_directories(gemmd_kernels_cpu PRIVATE .)
