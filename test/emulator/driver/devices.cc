// Devices and their primary contexts.
#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "driver/stream.h"

namespace emulator {
namespace {

auto& visible = *new std::vector<int>;
Context* const contexts = new Context[32];
bool initialized = false;
thread_local Context* current = nullptr;

// As on a real machine, the list ends at its first invalid entry.
void find_visible_devices() {
  const int count = settings().devices;
  const char* list = getenv("CUDA_VISIBLE_DEVICES");
  for (int device = 0; device < count && !list; ++device) visible.push_back(device);
  for (char* end; list && *list; list = *end == ',' ? end + 1 : end) {
    const int device = strtol(list, &end, 10);
    if (end == list || device < 0 || device >= count || std::count(visible.begin(), visible.end(), device)) break;
    visible.push_back(device);
  }
}

int attribute_of(CUdevice_attribute attribute, int device) {
  const Card& card = settings().card(device);
#define ATTRIBUTE(name, value)     \
  case CU_DEVICE_ATTRIBUTE_##name: \
    return value
  switch (attribute) {
    ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR, card.architecture / 10);
    ATTRIBUTE(COMPUTE_CAPABILITY_MINOR, card.architecture % 10);
    ATTRIBUTE(MULTIPROCESSOR_COUNT, card.multiprocessors);
    ATTRIBUTE(WARP_SIZE, 32);
    ATTRIBUTE(MAX_THREADS_PER_BLOCK, kMaxThreadsPerBlock);
    ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR, card.warps_per_sm * 32);
    ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR, card.blocks_per_sm);
    ATTRIBUTE(MAX_BLOCK_DIM_X, 1024);
    ATTRIBUTE(MAX_BLOCK_DIM_Y, 1024);
    ATTRIBUTE(MAX_BLOCK_DIM_Z, 64);
    ATTRIBUTE(MAX_GRID_DIM_X, INT32_MAX);
    ATTRIBUTE(MAX_GRID_DIM_Y, 65535);
    ATTRIBUTE(MAX_GRID_DIM_Z, 65535);
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK, kSharedWithoutOptIn);
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, card.shared_per_block());
    ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, card.shared_per_sm);
    ATTRIBUTE(RESERVED_SHARED_MEMORY_PER_BLOCK, kSharedReserved);
    ATTRIBUTE(MAX_REGISTERS_PER_BLOCK, kRegistersPerSm);
    ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR, kRegistersPerSm);
    ATTRIBUTE(TOTAL_CONSTANT_MEMORY, 65536);
    ATTRIBUTE(L2_CACHE_SIZE, card.l2_bytes);
    ATTRIBUTE(GLOBAL_MEMORY_BUS_WIDTH, 512);
    ATTRIBUTE(MEMORY_CLOCK_RATE, 14'001'000);
    ATTRIBUTE(CLOCK_RATE, 2'000'000);
    ATTRIBUTE(PCI_DOMAIN_ID, 0);
    ATTRIBUTE(PCI_BUS_ID, device + 1);
    ATTRIBUTE(PCI_DEVICE_ID, 0);
    ATTRIBUTE(COMPUTE_MODE, CU_COMPUTEMODE_DEFAULT);
    ATTRIBUTE(INTEGRATED, 0);
    ATTRIBUTE(KERNEL_EXEC_TIMEOUT, 0);
    ATTRIBUTE(HOST_NATIVE_ATOMIC_SUPPORTED, 0);
    ATTRIBUTE(ASYNC_ENGINE_COUNT, 2);
    ATTRIBUTE(CONCURRENT_KERNELS, 1);
    ATTRIBUTE(UNIFIED_ADDRESSING, 1);
    ATTRIBUTE(CAN_MAP_HOST_MEMORY, 1);
    ATTRIBUTE(HOST_REGISTER_SUPPORTED, 1);
    ATTRIBUTE(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1);
    default:
      refuse(CUDA_ERROR_INVALID_VALUE, format("the virtual GPU has no device attribute %d", attribute));
  }
}

}  // namespace

int physical_device(CUdevice ordinal) {
  if (!initialized) refuse(CUDA_ERROR_NOT_INITIALIZED, "");
  if (size_t(ordinal) >= visible.size()) refuse(CUDA_ERROR_INVALID_DEVICE, "");
  return visible[ordinal];
}

Context& any_current_context() {
  if (!initialized) refuse(CUDA_ERROR_NOT_INITIALIZED, "");
  if (!current || !current->users) refuse(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  return *current;
}

Context& current_context() {
  check_health(any_current_context());
  return *current;
}

}  // namespace emulator

using namespace emulator;

CUresult cuInit(unsigned flags) {
  return call([&] {
    require(flags == 0, "cuInit takes no flags");
    if (!initialized) find_visible_devices();
    if (visible.empty()) refuse(CUDA_ERROR_NO_DEVICE, "");
    initialized = true;
  });
}

CUresult cuDriverGetVersion(int* version) {
  return call([&] { *version = CUDA_VERSION; });
}

CUresult cuDeviceGetCount(int* count) {
  return call([&] { physical_device(0), *count = visible.size(); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call([&] { physical_device(ordinal), *device = ordinal; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return call([&] { snprintf(name, length, "Virtual %s (emulated)", settings().card(physical_device(device)).name); });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return call([&] { snprintf(uuid->bytes, sizeof uuid->bytes, "virtual-gpu-%03d", physical_device(device) & 63); });
}

CUresult cuDeviceGetPCIBusId(char* id, int length, CUdevice device) {
  return call([&] { snprintf(id, length, "0000:%02x:00.0", physical_device(device) + 1); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return call([&] { physical_device(device), *bytes = settings().memory_bytes; });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call([&] { *value = attribute_of(attribute, physical_device(device)); });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return call([&] {
    *can = settings().link(physical_device(device), physical_device(peer)) != Link::kAbsent && device != peer;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return call([&] {
    Context& context = contexts[physical_device(device)];
    context.device = physical_device(device);
    if (context.users++ == 0) open_stream(context, true);
    *handle = &context;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call([&] {
    Context& context = contexts[physical_device(device)];
    if (!context.users) refuse(CUDA_ERROR_INVALID_CONTEXT, "the primary context is not retained");
    if (context.users > 1) return void(--context.users);
    // Kernels that still spin are abandoned.
    context.failed = true;
    drain(context);
    while (!context.streams.empty()) close_stream(*context.streams.back());
    free_memory_of(context);
    --context.users;
    context.peers = 0;
    context.error = CUDA_SUCCESS;
    context.failed = false;
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return call([&] { physical_device(0), current = context; });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return call([&] { physical_device(0), *context = current; });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return call(
      [&] { *device = std::find(visible.begin(), visible.end(), any_current_context().device) - visible.begin(); });
}

CUresult cuCtxSynchronize() {
  return call([&] { synchronize(current_context(), "cuCtxSynchronize"); });
}
