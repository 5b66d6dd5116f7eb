# gemmd_generate_wire_proto(<input> <output>)
#
# Derives the wire messages of <input>, a path relative to the current source
# directory. These are copies of the messages that contain a `bytes` field at any
# depth, in the subpackage `wire`, with gemmd.Payload in place of `bytes`. Every
# other type resolves to the original in the enclosing package.
function(gemmd_generate_wire_proto input output)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${input})
  file(READ ${input} text)
  string(REGEX REPLACE " *//[^\n]*" "" text "${text}")
  string(REGEX MATCH "\npackage ([a-z0-9.]+);" _ "${text}")
  set(package ${CMAKE_MATCH_1})

  # One list element for each top-level definition.
  string(REPLACE ";" "<semicolon>" text "${text}")
  string(REPLACE "\n}" "\n};" definitions "${text}")

  set(types bytes)
  set(messages "")
  set(previous_types "")
  while(NOT types STREQUAL previous_types)
    set(previous_types ${types})
    foreach(definition IN LISTS definitions)
      if(definition MATCHES " (${types}) [a-z_]+ ="
         AND definition MATCHES "\nmessage ([A-Za-z]+) {\n.*")
        set(name ${CMAKE_MATCH_1})
        set(message "${CMAKE_MATCH_0}")
        if(NOT name MATCHES "^(${types})$")
          string(APPEND types "|${name}")
          string(APPEND messages "${message}\n")
        endif()
      endif()
    endforeach()
  endwhile()

  string(REGEX REPLACE " bytes ([a-z_]+ =)" " .gemmd.Payload \\1"
         messages "${messages}")
  string(REPLACE "<semicolon>" ";" messages "${messages}")
  file(CONFIGURE OUTPUT ${output} CONTENT [[
syntax = "proto3";
package @package@.wire;
import "@input@";
import "wire/payload.proto";
@messages@]] @ONLY)
endfunction()
