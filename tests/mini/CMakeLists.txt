cmake_minimum_required(VERSION 3.26)
project(mini LANGUAGES CXX CUDA)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
include(cmake/external_projects/factors.cmake)

# It follows CUDAARCHS, unless MINI_ARCHES changes the list on the way, as vLLM's CMake can.
if(DEFINED ENV{MINI_ARCHES})
  set(CMAKE_CUDA_ARCHITECTURES $ENV{MINI_ARCHES})
endif()

Python_add_library(_C MODULE WITH_SOABI csrc/bindings.cpp csrc/scale.cu csrc/shift.cu)
target_include_directories(_C PRIVATE ${factors_SOURCE_DIR})
install(TARGETS _C LIBRARY DESTINATION mini COMPONENT _C)
