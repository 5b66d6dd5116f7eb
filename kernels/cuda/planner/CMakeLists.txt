gemmd_add_library(gemmd_kernels_cuda_planner
  SOURCES
    cost_model.cc
    kernel_config.cc
    operand_plan.cc
    sm90_configs.cc
  DEPS
    gemmd_kernels_cuda_epilogue)
