// Usage: run-kernel IMAGE KERNEL X,Y,Z THREADS SHARED_BYTES [ARGUMENT...]
// Copies stdin to the device, runs the kernel, and writes those bytes as they then are to stdout. An argument is an
// integer, @OFFSET for a pointer into the bytes, or +BYTES for a pointer to new memory that nothing has written.
// With DEPENDENT set, it is launched once more, as a dependent of the first launch.
#include <algorithm>
#include <vector>

#include "client.h"

int main(int count, char** words) {
  if (count < 6) return 2;
  open_device(0);
  const CUfunction kernel = load_kernel(words[1], words[2]);
  std::string bytes = read_all(stdin);
  CUdeviceptr memory;
  check(cuMemAlloc(&memory, std::max<size_t>(bytes.size(), 1)));
  check(cuMemcpyHtoD(memory, bytes.data(), bytes.size()));

  std::vector<CUdeviceptr> values(count);
  std::vector<void*> arguments;
  for (int i = 6; i < count; ++i) {
    if (words[i][0] == '+')
      check(cuMemAlloc(&values[i], atoll(words[i])));
    else
      values[i] = words[i][0] == '@' ? memory + atoll(words[i] + 1) : atoll(words[i]);
    arguments.push_back(&values[i]);
  }
  unsigned x = 1, y = 1, z = 1;
  sscanf(words[3], "%u,%u,%u", &x, &y, &z);
  const int shared = atoi(words[5]);
  if (shared) check(cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared));
  check(cuLaunchKernel(kernel, x, y, z, atoi(words[4]), 1, 1, shared, nullptr, arguments.data(), nullptr));
  if (getenv("DEPENDENT")) {
    CUlaunchAttribute attribute{};
    attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attribute.value.programmaticStreamSerializationAllowed = 1;
    const CUlaunchConfig config{x, y, z, unsigned(atoi(words[4])), 1, 1, unsigned(shared), nullptr, &attribute, 1};
    check(cuLaunchKernelEx(&config, kernel, arguments.data(), nullptr));
  }
  check(cuMemcpyDtoH(bytes.data(), memory, bytes.size()));
  fwrite(bytes.data(), 1, bytes.size(), stdout);
}
