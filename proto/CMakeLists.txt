include(../cmake/WireProto.cmake)

set(output_directory ${CMAKE_CURRENT_BINARY_DIR}/generated)

# Generates the code of every .proto file without compiling it.
add_custom_target(gemmd_generated)

# gemmd_add_proto_library(<name> <file> [STUBS] [DEPS <target>...])
#
# Adds a library of the messages of <file>, a path relative to this directory or
# to `output_directory`. STUBS also compiles its gRPC stubs.
function(gemmd_add_proto_library name file)
  cmake_parse_arguments(PARSE_ARGV 2 arg STUBS "" DEPS)
  string(REGEX REPLACE "\\.proto$" "" stem ${output_directory}/${file})
  set(outputs ${stem}.pb.cc ${stem}.pb.h)
  if(arg_STUBS)
    list(APPEND outputs ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
  endif()
  set(input ${CMAKE_CURRENT_SOURCE_DIR}/${file})
  if(NOT EXISTS ${input})
    set(input ${output_directory}/${file})
  endif()
  file(MAKE_DIRECTORY ${output_directory})
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND protobuf::protoc --cpp_out=${output_directory}
            --grpc_out=${output_directory}
            --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
            --proto_path=${CMAKE_CURRENT_SOURCE_DIR}
            --proto_path=${output_directory} ${input}
    DEPENDS ${input}
    VERBATIM)
  add_custom_target(${name}_code DEPENDS ${outputs})
  add_dependencies(gemmd_generated ${name}_code)
  add_library(${name} STATIC ${outputs})
  add_dependencies(${name} ${name}_code)
  set_target_properties(${name} PROPERTIES UNITY_BUILD OFF)
  target_include_directories(${name} SYSTEM
    PUBLIC $<BUILD_INTERFACE:${output_directory}>)
  target_link_libraries(${name}
    PUBLIC ${arg_DEPS} gRPC::grpc++ protobuf::libprotobuf)
endfunction()

gemmd_add_proto_library(gemmd_v1 gemmd/v1/gemmd.proto STUBS)
gemmd_add_proto_library(gemmd_inference inference/inference.proto)
gemmd_add_proto_library(gemmd_health standard/health.proto)
gemmd_add_proto_library(gemmd_reflection standard/reflection.proto)

gemmd_add_proto_library(gemmd_payload wire/payload.proto)
gemmd_generate_wire_proto(gemmd/v1/gemmd.proto
                          ${output_directory}/wire/gemmd.proto)
gemmd_add_proto_library(gemmd_v1_wire wire/gemmd.proto
  DEPS gemmd_payload gemmd_v1)
gemmd_generate_wire_proto(inference/inference.proto
                          ${output_directory}/wire/inference.proto)
gemmd_add_proto_library(gemmd_inference_wire wire/inference.proto
  DEPS gemmd_inference gemmd_payload)
