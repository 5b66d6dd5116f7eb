gemmd_add_library(gemmd_standard_services
  SOURCES
    standard_routes.cc
  DEPS
    gemmd_health
    gemmd_reflection
    gemmd_transport)
