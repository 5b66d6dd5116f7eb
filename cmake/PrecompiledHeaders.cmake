# Parses the third-party headers once per build instead of once per source file,
# and compiles each test and benchmark program as one translation unit. Include
# this after every target is defined. -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON
# compiles each file on its own, which suits ccache.

# Sets `output_variable` to the targets of `directory` and its subdirectories.
function(gemmd_list_targets directory output_variable)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  get_directory_property(subdirectories DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(subdirectory IN LISTS subdirectories)
    gemmd_list_targets(${subdirectory} nested_targets)
    list(APPEND targets ${nested_targets})
  endforeach()
  set(${output_variable} ${targets} PARENT_SCOPE)
endfunction()

# Adds a target that precompiles the common headers and those in ARGN.
function(gemmd_add_precompiled_header name)
  file(CONFIGURE OUTPUT ${name}.cc CONTENT "")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/${name}.cc)
  set_target_properties(${name} PROPERTIES
    EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)
  target_link_libraries(${name} PRIVATE gRPC::grpc++ protobuf::libprotobuf)
  target_compile_options(${name} PRIVATE -fPIC -pthread)
  target_precompile_headers(${name} PRIVATE
    <algorithm> <chrono> <condition_variable> <deque> <filesystem> <functional>
    <future> <map> <random> <ranges> <thread> <variant>
    <absl/container/flat_hash_map.h> <absl/status/statusor.h>
    <absl/strings/str_cat.h> <absl/strings/str_format.h>
    <absl/strings/str_join.h> <absl/strings/str_split.h>
    <absl/synchronization/mutex.h> <absl/time/clock.h>
    <google/protobuf/message.h> <grpcpp/grpcpp.h> ${ARGN})
endfunction()

# Makes `target` use the precompiled header of `header_target`. GCC requires the
# same macros and code generation options on both sides, so a source file that
# has its own options is excluded.
function(gemmd_reuse_precompiled_header target header_target)
  target_precompile_headers(${target} REUSE_FROM ${header_target})
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-fPIC;-pthread>")
  target_compile_definitions(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:$<TARGET_PROPERTY:${header_target},COMPILE_DEFINITIONS>>")

  get_target_property(source_directory ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${source_directory})
    get_source_file_property(source_options ${source}
                             TARGET_DIRECTORY ${target} COMPILE_OPTIONS)
    if(source_options)
      set_source_files_properties(${source} TARGET_DIRECTORY ${target}
                                  PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
    endif()
  endforeach()
endfunction()

gemmd_list_targets(${PROJECT_SOURCE_DIR} targets)
get_directory_property(default_options COMPILE_OPTIONS)

gemmd_add_precompiled_header(gemmd_precompiled_header)
if(GEMMD_TESTS)
  find_package(GTest CONFIG REQUIRED)
  gemmd_add_precompiled_header(gemmd_test_precompiled_header <gmock/gmock.h>)
  target_link_libraries(gemmd_test_precompiled_header PRIVATE GTest::gmock)
  target_compile_options(gemmd_test_precompiled_header PRIVATE -O0)
endif()

foreach(target IN LISTS targets)
  get_target_property(type ${target} TYPE)
  get_target_property(options ${target} COMPILE_OPTIONS)
  get_target_property(libraries ${target} LINK_LIBRARIES)
  get_target_property(source_directory ${target} SOURCE_DIR)
  if(NOT type MATCHES "^(EXECUTABLE|STATIC_LIBRARY)$")
    continue()
  endif()

  if(GTest::gmock_main IN_LIST libraries)
    gemmd_reuse_precompiled_header(${target} gemmd_test_precompiled_header)
  elseif(options STREQUAL default_options)
    gemmd_reuse_precompiled_header(${target} gemmd_precompiled_header)
  endif()

  cmake_path(RELATIVE_PATH source_directory BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
  if(source_directory MATCHES "^(benchmarks|tests)(/|$)")
    set_target_properties(${target} PROPERTIES
      UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
endforeach()
