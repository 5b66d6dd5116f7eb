gemmd_add_library(gemmd_inference_service
  SOURCES
    inference_messages.cc
    inference_models.cc
    inference_parameters.cc
    inference_routes.cc
  DEPS
    gemmd_inference_wire
    gemmd_services)
set_source_files_properties(inference_routes.cc PROPERTIES
  COMPILE_DEFINITIONS GEMMD_VERSION="${PROJECT_VERSION}")
