// Usage: compare-programs IMAGE. Prints how many of its inputs each program got right on the virtual GPU.
#include <vector>

#include "client.h"
#include "programs.h"

namespace {

constexpr u32 kBlocks = 100, kThreads = 100, kCount = kBlocks * kThreads;

void compare(const char* image, const std::string& name, u64 (*on_host)(u64, u64, u64)) {
  std::vector<u64> inputs(3 * kCount), outputs(inputs.size());
  u64 state = 88172645463325252;
  const auto random = [&] { return state ^= state << 13, state ^= state >> 7, state ^= state << 17; };
  for (u64& input : inputs) input = random() % 4 ? random() : u64(int64_t(random()) >> random() % 64);
  CUdeviceptr memory;
  void* arguments[] = {&memory};
  check(cuMemAlloc(&memory, inputs.size() * 8));
  check(cuMemcpyHtoD(memory, inputs.data(), inputs.size() * 8));
  check(cuLaunchKernel(load_kernel(image, ("run_" + name).c_str()), kBlocks, 1, 1, kThreads, 1, 1, 0, nullptr,
                       arguments, nullptr));
  check(cuMemcpyDtoH(outputs.data(), memory, inputs.size() * 8));
  u32 right = 0;
  for (u32 i = 0; i < inputs.size(); i += 3) right += outputs[i] == on_host(inputs[i], inputs[i + 1], inputs[i + 2]);
  printf("%s: %u of %u\n", name.c_str(), right, kCount);
}

}  // namespace

int main(int count, char** words) {
  if (count != 2) return 2;
  open_device(0);
#define COMPARE(name, expression) compare(words[1], #name, name);
  FOR_EACH_PROGRAM(COMPARE)
}
