# The repository root is on no include path. Each target publishes only its own
# headers, so an #include that its dependencies do not allow fails to compile.

# gemmd_publish_headers(<target> <PUBLIC|PRIVATE|INTERFACE> [<source>...])
#
# Exposes the headers of the current directory, and of each directory that
# contains a <source>, under their paths relative to the repository root.
function(gemmd_publish_headers target scope)
  set(patterns *.h *.cuh)
  foreach(source IN LISTS ARGN)
    cmake_path(REMOVE_FILENAME source OUTPUT_VARIABLE directory)
    list(APPEND patterns ${directory}*.h ${directory}*.cuh)
  endforeach()
  list(REMOVE_DUPLICATES patterns)
  file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${patterns})

  set(root ${PROJECT_BINARY_DIR}/include/${target})
  file(REMOVE_RECURSE ${root})
  foreach(header IN LISTS headers)
    cmake_path(GET header PARENT_PATH directory)
    file(MAKE_DIRECTORY ${root}/${directory})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${header} ${root}/${header} SYMBOLIC)
  endforeach()
  target_include_directories(${target} ${scope} $<BUILD_INTERFACE:${root}>)
endfunction()

# gemmd_add_library(<name> [SOURCES <file>...] [DEPS <target>...])
#
# Adds a static library or, without SOURCES, a header-only library.
function(gemmd_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;DEPS")
  if(arg_SOURCES)
    set(scope PUBLIC)
    add_library(${name} STATIC ${arg_SOURCES})
  else()
    set(scope INTERFACE)
    add_library(${name} INTERFACE)
  endif()
  gemmd_publish_headers(${name} ${scope} ${arg_SOURCES})
  target_link_libraries(${name} ${scope} ${arg_DEPS})
endfunction()
