# Install rules: the programs, the .proto file, and the target gemmd::client for
# find_package(gemmd).

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(header_directory ${CMAKE_INSTALL_INCLUDEDIR}/gemmd)
set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/gemmd)

# With one RPATH for both trees, CMake does not pad the build tree's with an empty
# entry, which the dynamic loader would read as the working directory.
set_target_properties(gemmd gemmctl PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS gemmd gemmctl)
install(FILES proto/gemmd/v1/gemmd.proto
        DESTINATION ${CMAKE_INSTALL_DATADIR}/gemmd/v1)

set_target_properties(gemmd_client PROPERTIES EXPORT_NAME client)
target_compile_features(gemmd_client INTERFACE cxx_std_20)
install(TARGETS gemmd_base gemmd_client gemmd_formats gemmd_rpc gemmd_tensor
                gemmd_payload gemmd_v1 gemmd_v1_wire
        EXPORT gemmd INCLUDES DESTINATION ${header_directory})
install(FILES client/cpp/client.h client/cpp/options.h client/cpp/types.h
        DESTINATION ${header_directory}/client/cpp)
install(FILES common/tensor/convert.h common/tensor/dtype.h
              common/tensor/element.h common/tensor/options.h
              common/tensor/tensor.h
        DESTINATION ${header_directory}/common/tensor)

install(EXPORT gemmd NAMESPACE gemmd:: FILE Targets.cmake
        DESTINATION ${package_directory})
write_basic_package_version_file(gemmdConfigVersion.cmake
                                 COMPATIBILITY SameMinorVersion)
install(FILES cmake/ClientDependencies.cmake cmake/gemmdConfig.cmake
              ${PROJECT_BINARY_DIR}/gemmdConfigVersion.cmake
        DESTINATION ${package_directory})
