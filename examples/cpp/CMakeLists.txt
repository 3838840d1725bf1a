cmake_minimum_required(VERSION 3.16)
project(squares CXX)

find_package(Kiln 0.1 REQUIRED)

add_executable(squares squares.cc)
target_link_libraries(squares PRIVATE Kiln::client)
