find_package(CLI11 CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(spdlog CONFIG REQUIRED)

add_subdirectory(auth)
add_subdirectory(telemetry)
add_subdirectory(weights)
add_subdirectory(memory)
add_subdirectory(device)
add_subdirectory(scheduler)
add_subdirectory(engine)
add_subdirectory(transport)
add_subdirectory(services)

gemmd_add_library(gemmd_daemon
  SOURCES
    daemon.cc
    memory_budget.cc
    options.cc
    status_service.cc
    server_config.cc
  DEPS
    CLI11::CLI11
    gemmd_gemm_service
    gemmd_inference_service
    gemmd_standard_services)
target_compile_definitions(gemmd_daemon PRIVATE GEMMD_VERSION="${PROJECT_VERSION}")

add_executable(gemmd main.cc)
target_link_libraries(gemmd PRIVATE gemmd_daemon)

# glibc's allocator maps and unmaps each large message, which halves the speed.
option(GEMMD_TCMALLOC "Use tcmalloc; a sanitizer brings its own allocator" ON)
if(GEMMD_TCMALLOC)
  pkg_check_modules(tcmalloc REQUIRED IMPORTED_TARGET GLOBAL libtcmalloc_minimal)
  target_link_libraries(gemmd PRIVATE PkgConfig::tcmalloc)
  target_link_libraries(gemmctl PRIVATE PkgConfig::tcmalloc)
endif()
