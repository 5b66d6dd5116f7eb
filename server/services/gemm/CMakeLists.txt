gemmd_add_library(gemmd_gemm_service
  SOURCES
    matmul_messages.cc
    matmul_routes.cc
    weight_routes.cc
    weight_transfer.cc
  DEPS
    gemmd_services)
