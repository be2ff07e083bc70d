# The virtual GPU: a stand-in libcuda.so.1 that executes PTX. Builds alone or as a subdirectory.
cmake_minimum_required(VERSION 3.20)
project(octavo_emulator CXX)

find_program(EMULATOR_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin REQUIRED)
# nvcc may be a wrapper script, so ask it where its headers are.
execute_process(COMMAND ${EMULATOR_NVCC} --dryrun -E -x cu /dev/null ERROR_VARIABLE nvcc_plan OUTPUT_QUIET)
string(REGEX MATCH "INCLUDES=\"-I([^\"]+)\"" nvcc_includes "${nvcc_plan}")
find_path(EMULATOR_CUDA_INCLUDE cuda.h HINTS "${CMAKE_MATCH_1}" REQUIRED)
find_package(Threads REQUIRED)

file(GLOB hot_sources CONFIGURE_DEPENDS isa/*.cc machine/*.cc ptx/*.cc timing/*.cc watch/*.cc)
file(GLOB other_sources CONFIGURE_DEPENDS decode/*.cc driver/*.cc)
add_library(emulator SHARED ${hot_sources} ${other_sources})
target_include_directories(emulator PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(emulator SYSTEM PRIVATE ${EMULATOR_CUDA_INCLUDE})
target_compile_features(emulator PRIVATE cxx_std_20)
target_compile_options(emulator PRIVATE -Wall -Wextra -Wno-psabi -fno-strict-aliasing -fwrapv -fno-math-errno
                                        -fno-trapping-math -ffp-contract=off)
set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS "-O2;-ftree-vectorize;-fpeel-loops")
set_source_files_properties(${other_sources} PROPERTIES COMPILE_OPTIONS "-O1")

set(EMULATOR_ARCH native CACHE STRING "The -march that the emulator is built for")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(emulator PRIVATE -march=${EMULATOR_ARCH} -mprefer-vector-width=512)
endif()

# Stream threads outlive a dlclose.
target_link_options(emulator PRIVATE LINKER:-z,nodelete LINKER:--no-undefined)
target_link_libraries(emulator PRIVATE Threads::Threads)

get_filename_component(repository ${CMAKE_CURRENT_SOURCE_DIR}/../.. ABSOLUTE)
set(EMULATOR_OUTPUT ${repository}/.build/emulator CACHE PATH "Where libcuda.so.1 goes")
set_target_properties(emulator PROPERTIES OUTPUT_NAME cuda PREFIX lib SUFFIX .so.1 CXX_VISIBILITY_PRESET hidden
                                          VISIBILITY_INLINES_HIDDEN ON LIBRARY_OUTPUT_DIRECTORY ${EMULATOR_OUTPUT})

add_library(emulator_nccl MODULE nccl/stand_in.cc)
target_compile_features(emulator_nccl PRIVATE cxx_std_20)
target_compile_options(emulator_nccl PRIVATE -Wall -Wextra -O2)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(emulator_nccl PRIVATE -march=${EMULATOR_ARCH})
endif()
target_include_directories(emulator_nccl SYSTEM PRIVATE ${EMULATOR_CUDA_INCLUDE})
target_link_libraries(emulator_nccl PRIVATE emulator Threads::Threads)
set_target_properties(emulator_nccl PROPERTIES OUTPUT_NAME nccl-stand-in LIBRARY_OUTPUT_DIRECTORY ${EMULATOR_OUTPUT})

# The programs that the emulator's own tests run.
function(add_client name source)
  add_executable(${name} ${source})
  target_compile_features(${name} PRIVATE cxx_std_20)
  target_compile_options(${name} PRIVATE -Wall -Wextra -O1 -ffp-contract=off)
  target_include_directories(${name} SYSTEM PRIVATE ${EMULATOR_CUDA_INCLUDE})
  target_link_libraries(${name} PRIVATE emulator)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${EMULATOR_OUTPUT})
endfunction()
add_client(run-kernel clients/run_kernel.cc)
add_client(compare-programs clients/compare_programs.cc)
add_client(scenarios clients/scenarios.cc)

function(add_test_image name)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/clients/${name}.cu)
  add_custom_command(
    OUTPUT ${EMULATOR_OUTPUT}/${name}.fatbin
    COMMAND ${EMULATOR_NVCC} -std=c++20 -O3 -lineinfo --fmad=false --compress-mode=none -fatbin ${ARGN}
            -gencode arch=compute_80,code=compute_80 ${source} -o ${EMULATOR_OUTPUT}/${name}.fatbin
    DEPENDS ${source} clients/programs.h)
  add_custom_target(emulator_${name} ALL DEPENDS ${EMULATOR_OUTPUT}/${name}.fatbin)
endfunction()
add_test_image(programs)
add_test_image(planted -gencode arch=compute_80,code=sm_120)

# The GPU kit's micro-benchmarks. Like the clients above, they run on this driver or on a real one.
set(constants ${repository}/bench/gpu-kit/constants)
add_client(measure-constants ${constants}/main.cc)
target_include_directories(measure-constants PRIVATE ${repository})
add_custom_command(
  OUTPUT ${EMULATOR_OUTPUT}/constants.fatbin
  COMMAND ${EMULATOR_NVCC} -std=c++20 -O3 --expt-relaxed-constexpr --compress-mode=none -fatbin
          -gencode arch=compute_80,code=compute_80 -gencode "arch=compute_90,code=[compute_90,sm_90,sm_120]"
          ${constants}/kernels.cu -o ${EMULATOR_OUTPUT}/constants.fatbin
  DEPENDS ${constants}/kernels.cu ${constants}/kernels.h
  VERBATIM)
add_custom_target(emulator_constants ALL DEPENDS ${EMULATOR_OUTPUT}/constants.fatbin)
