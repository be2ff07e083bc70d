# The one native build. scripts/build.mjs runs it through cmake-js, after writing generated/ into the build folder.
cmake_minimum_required(VERSION 3.20)
project(octavo LANGUAGES CXX)

set(OCTAVO_NVCC "" CACHE STRING "nvcc's path; empty builds for the CPU alone")
set(OCTAVO_CUDA_ARCHS "" CACHE STRING "GPU architectures to build machine code for, such as 90,120")
set(OCTAVO_EMULATOR OFF CACHE BOOL "Also build the virtual GPU")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
find_package(Threads REQUIRED)

add_library(octavo_options INTERFACE)
target_include_directories(octavo_options INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
target_compile_options(octavo_options INTERFACE -Wall -Wextra -fvisibility=hidden -fno-math-errno)
# A newer compiler's new warning must not stop a user's install.
if(DEFINED ENV{CI})
  target_compile_options(octavo_options INTERFACE -Werror)
endif()

file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS native/*.cc kernels/*.cc)
list(FILTER host_sources EXCLUDE REGEX "/(native/cuda|kernels/cuda|kernels/cpu/isa)/")
add_library(octavo MODULE ${host_sources})
set_target_properties(octavo PROPERTIES PREFIX "" SUFFIX ".node" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(octavo SYSTEM PRIVATE ${CMAKE_JS_INC})
target_compile_definitions(octavo PRIVATE NAPI_VERSION=8 NODE_ADDON_API_CPP_EXCEPTIONS_ALL NAPI_CPP_EXCEPTIONS)
target_link_libraries(octavo PRIVATE octavo_options Threads::Threads ${CMAKE_DL_LIBS})
# Most of these files are short, and would spend their time on the standard library's headers.
target_precompile_headers(octavo PRIVATE <algorithm> <atomic> <chrono> <cmath> <functional> <memory> <optional> <span>
                          <stdexcept> <string> <unordered_map> <variant> <vector>)
# The generated readers are long, and run only at the start.
set_source_files_properties(native/napi/compile.cc PROPERTIES COMPILE_OPTIONS -O1)

# Portable code is linked first, so that it supplies any inline function that the instruction sets share.
file(GLOB_RECURSE isa_sources CONFIGURE_DEPENDS kernels/cpu/isa/*.cc)
function(add_instruction_set name)
  add_library(octavo_${name} OBJECT ${isa_sources})
  target_compile_definitions(octavo_${name} PRIVATE OCTAVO_ISA=${name})
  target_compile_options(octavo_${name} PRIVATE -ffp-contract=fast ${ARGN})
  target_link_libraries(octavo_${name} PRIVATE octavo_options)
  target_link_libraries(octavo PRIVATE $<TARGET_OBJECTS:octavo_${name}>)
  add_dependencies(octavo octavo_${name})
endfunction()
add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma -mf16c)
  add_instruction_set(avx512 -mavx2 -mfma -mf16c -mavx512f -mavx512bw -mavx512vl -mavx512dq)
endif()

if(OCTAVO_NVCC)
  include(cmake/cuda.cmake)
  if(OCTAVO_EMULATOR)
    add_subdirectory(test/emulator emulator)
  endif()
endif()
