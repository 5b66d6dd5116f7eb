find_package(CLI11 CONFIG REQUIRED)

gemmd_add_library(gemmd_load
  SOURCES
    load_generator.cc
  DEPS
    absl::statusor
    absl::synchronization
    gemmd_base
    Threads::Threads)

add_executable(gemmctl bench.cc commands.cc main.cc progress_bar.cc
  prune_command.cc)
target_compile_definitions(gemmctl PRIVATE GEMMD_VERSION="${PROJECT_VERSION}")
target_link_libraries(gemmctl PRIVATE gemmd_client gemmd_load CLI11::CLI11)
