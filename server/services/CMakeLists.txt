gemmd_add_library(gemmd_services
  SOURCES
    stream_handler.cc
  DEPS
    gemmd_engine
    gemmd_transport)

add_subdirectory(gemm)
add_subdirectory(inference)
add_subdirectory(standard)
