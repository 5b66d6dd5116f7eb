gemmd_add_test(formats_test
  SOURCES
    checkpoint_test.cc
    save_tensor_test.cc
    tensor_file_test.cc
  DEPS
    gemmd_formats)
