# Each .cu file becomes PTX for compute_80, and for compute_90, which has dependent launch. Each PTX goes into a fatbin
# with the machine code made from it, and the addon embeds them all. A GPU, and the emulator, loads the newest that its
# target allows.

execute_process(COMMAND ${OCTAVO_NVCC} --dryrun -ptx probe.cu ERROR_VARIABLE nvcc_plan OUTPUT_QUIET)
string(REGEX MATCH "INCLUDES=\"-I([^\"]+)\"" matched "${nvcc_plan}")
find_path(OCTAVO_CUDA_INCLUDE cuda.h HINTS "${CMAKE_MATCH_1}" REQUIRED)

set(nvcc $ENV{CMAKE_CUDA_COMPILER_LAUNCHER} ${OCTAVO_NVCC})
string(REGEX MATCHALL "[0-9]+" architectures "${OCTAVO_CUDA_ARCHS}")

set(ptxas_flags --warn-on-spills)
if(DEFINED ENV{CI})
  string(APPEND ptxas_flags ,--warning-as-error)
endif()

# One image of a source file, for the architectures from `first` and below `end`.
macro(add_image source name first end)
  set(stem ${PROJECT_BINARY_DIR}/kernels/${name})
  set(targets -gencode arch=compute_${first},code=compute_${first})
  foreach(architecture ${architectures})
    if(architecture GREATER_EQUAL ${first} AND architecture LESS ${end})
      list(APPEND targets -gencode arch=compute_${first},code=sm_${architecture})
    endif()
  endforeach()
  add_custom_command(
    OUTPUT ${stem}.ptx
    COMMAND ${nvcc} -ptx -arch=compute_${first} -std=c++20 -O3 -lineinfo --expt-relaxed-constexpr -Werror all-warnings
            -I${PROJECT_SOURCE_DIR} -I${PROJECT_BINARY_DIR} -MD -MF ${stem}.d -o ${stem}.ptx ${source}
    DEPENDS ${source}
    DEPFILE ${stem}.d
    COMMENT "Compiling ${name}"
    VERBATIM)
  add_custom_command(
    OUTPUT ${stem}.fatbin
    COMMAND ${nvcc} -fatbin ${targets} --compress-mode=none -Xptxas ${ptxas_flags} -o ${stem}.fatbin ${stem}.ptx
    DEPENDS ${stem}.ptx
    COMMENT "Assembling ${name}"
    VERBATIM)
  list(APPEND fatbins ${stem}.fatbin)
  string(APPEND image_data "OCTAVO_EMBED(${name}, \"${stem}.fatbin\")\n")
  string(APPEND image_rows "{octavo_image_${name}, ${first}, ${end}}, ")
endmacro()

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/kernels)
foreach(source ${kernel_sources})
  get_filename_component(file ${source} NAME_WE)
  add_image(${source} ${file} 80 90)
  add_image(${source} ${file}_90 90 9999)
endforeach()

set(images ${PROJECT_BINARY_DIR}/kernels/images.cc)
configure_file(${CMAKE_CURRENT_LIST_DIR}/images.cc.in ${images} @ONLY)
set_source_files_properties(${images} PROPERTIES OBJECT_DEPENDS "${fatbins}")

file(GLOB_RECURSE cuda_host_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/native/cuda/*.cc
     ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cc)
target_sources(octavo PRIVATE ${cuda_host_sources} ${images} ${fatbins})
target_include_directories(octavo SYSTEM PRIVATE ${OCTAVO_CUDA_INCLUDE})
set_source_files_properties(${PROJECT_SOURCE_DIR}/native/napi/devices.cc PROPERTIES COMPILE_DEFINITIONS OCTAVO_HAS_CUDA)
