add_executable(time_call time_call.cc)
target_link_libraries(time_call PRIVATE gemmd_client)
