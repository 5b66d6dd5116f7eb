find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS
  buffers.cc call.cc core.cc pending_matmul.cc)
gemmd_publish_headers(_core PRIVATE)
target_compile_definitions(_core PRIVATE GEMMD_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE gemmd_client)

# The process may already have loaded a libstdc++ that is older than the
# compiler's, so the module links its own statically. The version script keeps
# that copy private, because gRPC uses the shared one. libgcc_s stays shared: a
# process must have a single unwinder.
set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(_core PRIVATE
  -static-libstdc++ LINKER:--version-script=${version_script})
set_target_properties(_core PROPERTIES
  INSTALL_RPATH "" LINK_DEPENDS ${version_script})

install(TARGETS _core LIBRARY DESTINATION gemmd COMPONENT python)
