add_subdirectory(store)
add_subdirectory(cache)

gemmd_add_library(gemmd_weights
  SOURCES
    weight_manager.cc
  DEPS
    gemmd_weight_cache)
