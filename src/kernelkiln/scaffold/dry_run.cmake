# Run vLLM's CMake files in script mode, once for each of TRIALS ("toolkit/arch"), and print the code that each source
# file would get. Every command that runs a program, touches a file or needs a compiler is replaced by an empty one.
cmake_minimum_required(VERSION 3.26)

foreach(name
    add_custom_command add_custom_target add_dependencies add_executable add_library add_subdirectory
    cmake_host_system_information cmake_minimum_required configure_file enable_language exec_program
    FetchContent_Declare FetchContent_GetProperties FetchContent_MakeAvailable FetchContent_Populate find_library
    find_package find_path find_program get_property include_directories install make_directory message project
    Python_add_library remove set_source_files_properties set_target_properties target_compile_definitions
    target_compile_options target_include_directories target_link_libraries target_link_options target_sources
    write_file)
  function(${name})
  endfunction()
endforeach()

function(execute_process)
  cmake_parse_arguments(arg "" "RESULT_VARIABLE;OUTPUT_VARIABLE" "" ${ARGN})
  if(arg_RESULT_VARIABLE)
    set(${arg_RESULT_VARIABLE} 0 PARENT_SCOPE)
  endif()
  if(arg_OUTPUT_VARIABLE)
    set(${arg_OUTPUT_VARIABLE} "" PARENT_SCOPE)
  endif()
endfunction()

# A glob stands for the files that it would find, since Marlin's and Machete's are generated.
function(file mode)
  if(mode MATCHES "^GLOB")
    list(POP_FRONT ARGN result)
    set(${result} ${ARGN} PARENT_SCOPE)
  elseif(mode STREQUAL "MD5" OR mode STREQUAL "READ")
    list(GET ARGN 1 result)
    set(${result} "unread" PARENT_SCOPE)
  endif()
endfunction()

function(set_property)
  if(ARGV0 STREQUAL "SOURCE" AND ARGN MATCHES "code=([a-z]+_[0-9]+[af]?)")
    set(code ${CMAKE_MATCH_1})
    list(FILTER ARGN INCLUDE REGEX "[.]cu$")
    _message(STATUS "kiln ${TRIAL} ${code} ${ARGN}")
  endif()
endfunction()

function(try TRIAL)
  string(REGEX MATCH "(.*)/(.*)" _ ${TRIAL})
  # nvcc's version has a third number, which VERSION_GREATER sees.
  set(CMAKE_CUDA_COMPILER_VERSION ${CMAKE_MATCH_1}.1)
  set(CUDA_VERSION ${CMAKE_MATCH_1})
  set(CMAKE_CUDA_FLAGS "-gencode arch=compute_${CMAKE_MATCH_2},code=sm_${CMAKE_MATCH_2}")
  set(CUDA_FOUND TRUE)
  set(VLLM_TARGET_DEVICE cuda)
  set(VLLM_GPU_LANG CUDA)
  set(VLLM_PYTHON_EXECUTABLE python)
  set(Torch_VERSION 0)
  include(${CMAKE_SOURCE_DIR}/CMakeLists.txt)
endfunction()

# In place of CMake's own FetchContent, which would define its commands again.
set(CMAKE_MODULE_PATH ${EMPTY_MODULES})
foreach(trial ${TRIALS})
  try(${trial})
endforeach()
