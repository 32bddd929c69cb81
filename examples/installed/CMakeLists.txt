# Builds against an installed selfgate: cmake -S . -B build -DCMAKE_PREFIX_PATH=<prefix>
cmake_minimum_required(VERSION 3.24)
project(selfgate_example LANGUAGES C CXX)
find_package(selfgate REQUIRED)

add_executable(swiglu swiglu.cc)
target_link_libraries(swiglu PRIVATE selfgate::selfgate)

add_executable(silu silu.c)
target_link_libraries(silu PRIVATE selfgate::selfgate)
