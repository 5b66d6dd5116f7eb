cmake_minimum_required(VERSION 4.4)
project(multiply LANGUAGES C CXX)

find_package(gemmd CONFIG REQUIRED)

add_executable(multiply multiply.cc)
target_link_libraries(multiply PRIVATE gemmd::client)
