# Each .cu file becomes PTX for compute_80, once, and then a fatbin that holds that PTX and each architecture's
# machine code. So every GPU, and the emulator, runs the same program. The fatbins are embedded in the addon.

execute_process(COMMAND ${OCTAVO_NVCC} --dryrun -ptx probe.cu ERROR_VARIABLE nvcc_plan OUTPUT_QUIET)
string(REGEX MATCH "INCLUDES=\"-I([^\"]+)\"" matched "${nvcc_plan}")
find_path(OCTAVO_CUDA_INCLUDE cuda.h HINTS "${CMAKE_MATCH_1}" REQUIRED)

set(nvcc $ENV{CMAKE_CUDA_COMPILER_LAUNCHER} ${OCTAVO_NVCC})
set(targets -gencode arch=compute_80,code=compute_80)
string(REGEX MATCHALL "[0-9]+" architectures "${OCTAVO_CUDA_ARCHS}")
foreach(architecture ${architectures})
  list(APPEND targets -gencode arch=compute_80,code=sm_${architecture})
endforeach()

set(ptxas_flags --warn-on-spills)
if(DEFINED ENV{CI})
  string(APPEND ptxas_flags ,--warning-as-error)
endif()

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/kernels)
foreach(source ${kernel_sources})
  get_filename_component(name ${source} NAME_WE)
  set(stem ${PROJECT_BINARY_DIR}/kernels/${name})
  add_custom_command(
    OUTPUT ${stem}.ptx
    COMMAND ${nvcc} -ptx -arch=compute_80 -std=c++20 -O3 -lineinfo --expt-relaxed-constexpr -Werror all-warnings
            -I${PROJECT_SOURCE_DIR} -I${PROJECT_BINARY_DIR} -MD -MF ${stem}.d -o ${stem}.ptx ${source}
    DEPENDS ${source}
    DEPFILE ${stem}.d
    COMMENT "Compiling ${name}.cu"
    VERBATIM)
  add_custom_command(
    OUTPUT ${stem}.fatbin
    COMMAND ${nvcc} -fatbin ${targets} --compress-mode=none -Xptxas ${ptxas_flags} -o ${stem}.fatbin ${stem}.ptx
    DEPENDS ${stem}.ptx
    COMMENT "Assembling ${name}.cu"
    VERBATIM)
  list(APPEND fatbins ${stem}.fatbin)
  string(APPEND image_data "OCTAVO_EMBED(${name}, \"${stem}.fatbin\")\n")
  string(APPEND image_names "octavo_image_${name}, ")
endforeach()

set(images ${PROJECT_BINARY_DIR}/kernels/images.cc)
configure_file(${CMAKE_CURRENT_LIST_DIR}/images.cc.in ${images} @ONLY)
set_source_files_properties(${images} PROPERTIES OBJECT_DEPENDS "${fatbins}")

file(GLOB_RECURSE cuda_host_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/native/cuda/*.cc
     ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cc)
target_sources(octavo PRIVATE ${cuda_host_sources} ${images} ${fatbins})
target_include_directories(octavo SYSTEM PRIVATE ${OCTAVO_CUDA_INCLUDE})
set_source_files_properties(${PROJECT_SOURCE_DIR}/native/napi/devices.cc PROPERTIES COMPILE_DEFINITIONS OCTAVO_HAS_CUDA)
