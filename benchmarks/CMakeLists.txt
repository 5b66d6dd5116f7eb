# Benchmarks may include anything.
include_directories(${PROJECT_SOURCE_DIR})

add_subdirectory(clients)
add_subdirectory(kernels)
add_subdirectory(service)
add_subdirectory(soak)
