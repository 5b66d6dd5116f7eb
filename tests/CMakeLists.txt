find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# Tests may include any header of the repository.
include_directories(${PROJECT_SOURCE_DIR})

# gemmd_add_test(<name> SOURCES <file>... [DEPS <target>...]
#                [PROPERTIES <test property> <value>...])
#
# Adds a GoogleTest program. Its tests have the CTest label <name>.
function(gemmd_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;DEPS;PROPERTIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_DEPS} GTest::gmock_main)
  # GoogleTest's macros take several times as long to compile when optimized.
  target_compile_options(${name} PRIVATE -O0)
  if(CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
    target_link_libraries(${name} PRIVATE gemmd_tsan_mutex_shim)
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                       PROPERTIES LABELS ${name} ${arg_PROPERTIES})
endfunction()

add_subdirectory(support)
add_subdirectory(common)
add_subdirectory(kernels)
add_subdirectory(server)
if(GEMMD_FUZZ)
  add_subdirectory(fuzz)
endif()
if(GEMMD_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
add_subdirectory(e2e)
add_subdirectory(client)
