gemmd_add_test(auth_test
  SOURCES
    access_controller_test.cc
    token_file_test.cc
    unix_socket_test.cc
  DEPS
    gemmd_auth)
