find_package(OpenSSL REQUIRED)

gemmd_add_library(gemmd_auth
  SOURCES
    certificates.cc
    listen_security.cc
    access_controller.cc
    tls.cc
    token_file.cc
    tokens.cc
    unix_socket.cc
  DEPS
    gemmd_rpc
    gemmd_base
    OpenSSL::SSL
    spdlog::spdlog)

# Current gRPC renames the TLS options, and 1.51 has only the old names.
set_source_files_properties(tls.cc PROPERTIES
  COMPILE_OPTIONS -Wno-deprecated-declarations)
