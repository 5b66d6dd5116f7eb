add_subdirectory(base)
add_subdirectory(formats)
add_subdirectory(rpc)
add_subdirectory(tensor)
