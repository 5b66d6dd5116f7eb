gemmd_add_test(tensor_test
  SOURCES
    convert_test.cc
    element_test.cc
    operation_test.cc
  DEPS
    gemmd_tensor)
