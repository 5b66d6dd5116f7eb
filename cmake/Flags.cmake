# Compiler settings for every target.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CUDA_STANDARD 20)  # The newest that nvcc 13.0 supports.
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# A compiler may contract a multiply and an add to an FMA in one template
# instantiation and not in another, which would break batch invariance.
# Contraction is disabled, and the code calls fma explicitly.
set(cxx_options -ffp-contract=off -Wall -Wextra -Wno-missing-field-initializers)
# GCC reports false positives in std::string and Abseil's containers.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  list(APPEND cxx_options -Wno-maybe-uninitialized -Wno-restrict)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")

set(cuda_options --fmad=false --expt-relaxed-constexpr
                 --Werror=all-warnings -Xcompiler=-ffp-contract=off)
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_options}>")

# Debian's Abseil includes <ciso646>, which has a #warning in GCC 15 and later.
# Replacing that one header leaves every other #warning enabled.
include(CheckSourceCompiles)
block()
  set(CMAKE_REQUIRED_FLAGS -Werror=cpp)
  set(CMAKE_REQUIRED_LIBRARIES absl::config)
  check_source_compiles(CXX "#include <absl/base/config.h>\nint main() {}"
                        GEMMD_ABSEIL_IS_WARNING_FREE)
endblock()
if(NOT GEMMD_ABSEIL_IS_WARNING_FREE)
  include_directories(SYSTEM ${CMAKE_CURRENT_LIST_DIR}/include)
endif()
