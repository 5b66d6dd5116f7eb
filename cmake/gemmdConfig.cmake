# Read by find_package(gemmd). Defines the target gemmd::client.

include(${CMAKE_CURRENT_LIST_DIR}/ClientDependencies.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/Targets.cmake)
