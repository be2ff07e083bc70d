// What the programs that test the virtual GPU share. They reach it as any program would, through libcuda.
#pragma once

#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <string>

inline const char* name_of(CUresult result) {
  const char* name = nullptr;
  cuGetErrorName(result, &name);
  return name;
}

// Ends the program on a failure, with its name and message on stderr.
inline void check(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  const char* message = nullptr;
  cuGetErrorString(result, &message);
  fprintf(stderr, "%s: %s\n", name_of(result), message);
  exit(1);
}

inline std::string read_all(FILE* file) {
  if (!file) perror("cannot open a file"), exit(2);
  std::string bytes;
  char chunk[65536];
  while (const size_t count = fread(chunk, 1, sizeof chunk, file)) bytes.append(chunk, count);
  return bytes;
}

inline void open_device(int ordinal) {
  CUcontext context;
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, ordinal));
  check(cuCtxSetCurrent(context));
}

inline CUfunction load_kernel(const char* image_path, const char* name) {
  CUmodule module;
  CUfunction kernel;
  check(cuModuleLoadData(&module, read_all(fopen(image_path, "rb")).c_str()));
  check(cuModuleGetFunction(&kernel, module, name));
  return kernel;
}
