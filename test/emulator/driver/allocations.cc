// Device memory, pinned host memory, and memory shared with peers.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "driver/stream.h"
#include "machine/memory.h"

using namespace emulator;

namespace {

// As on the card, large allocations are rounded up to its pages.
u64 footprint(u64 bytes) { return round_up(bytes, bytes > 1 << 20 ? 2 << 20 : 512); }

struct Holding {
  Context* context;
  Allocation* allocation;
  std::string handle;  // that a peer's memory was opened from
  u32 opens = 1;
};

auto& holdings = *new std::map<u64, Holding>;

Allocation& hold(Context& context, Allocation& allocation) {
  holdings[allocation.address] = {&context, &allocation, {}};
  return allocation;
}

Holding& held(u64 address, Allocation::Kind kind, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  const auto found = holdings.find(address);
  if (found == holdings.end() || found->second.allocation->kind != kind)
    refuse(otherwise, format("0x%lx is not the start of such an allocation", address));
  return found->second;
}

void drop(Holding& holding) {
  Allocation& allocation = *holding.allocation;
  if (allocation.kind == Allocation::kDevice) holding.context->bytes_in_use -= footprint(allocation.bytes);
  if (allocation.kind == Allocation::kPinned) munmap(allocation.data, allocation.bytes);
  holdings.erase(allocation.address);
  release(allocation);
}

// Freeing waits for the device.
void drop_when_idle(u64 address, Allocation::Kind kind, const char* caller,
                    CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  forbid_in_any_capture(caller);
  Context& context = any_current_context();
  drain(*held(address, kind, otherwise).context);
  Holding& holding = held(address, kind, otherwise);
  if (--holding.opens == 0) drop(holding);
  check_health(context);
}

}  // namespace

void emulator::free_memory_of(Context& context) {
  for (auto next = holdings.begin(); next != holdings.end();)
    if (Holding& holding = next++->second; holding.context == &context) drop(holding);
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return call([&] {
    Context& context = current_context();
    forbid_in_any_capture("cuMemAlloc");
    require(bytes, "cuMemAlloc takes no size of 0");
    const bool planted = ++context.allocations == settings().failing_allocation && settings().strikes(context.device);
    if (planted || bytes > settings().memory_bytes || context.bytes_in_use + footprint(bytes) > settings().memory_bytes)
      refuse(CUDA_ERROR_OUT_OF_MEMORY, "");
    Allocation& allocation = hold(context, allocate_device(bytes, context.device));
    allocation.readers |= context.peers;
    context.bytes_in_use += footprint(bytes);
    *address = allocation.address;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return call([&] {
    if (address) drop_when_idle(address, Allocation::kDevice, "cuMemFree");
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return call([&] {
    *total = settings().memory_bytes;
    *free = *total - current_context().bytes_in_use;
  });
}

CUresult cuMemHostAlloc(void** data, size_t bytes, unsigned) {
  return call([&] {
    Context& context = current_context();
    forbid_in_any_capture("cuMemHostAlloc");
    require(bytes, "cuMemHostAlloc takes no size of 0");
    *data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*data == MAP_FAILED) refuse(CUDA_ERROR_OUT_OF_MEMORY, "");
    hold(context, add_host_range(Allocation::kPinned, *data, bytes));
  });
}

CUresult cuMemAllocHost(void** data, size_t bytes) { return cuMemHostAlloc(data, bytes, 0); }

CUresult cuMemFreeHost(void* data) {
  return call([&] { drop_when_idle(u64(data), Allocation::kPinned, "cuMemFreeHost"); });
}

CUresult cuMemHostRegister(void* data, size_t bytes, unsigned) {
  return call([&] {
    Context& context = current_context();
    forbid_in_any_capture("cuMemHostRegister");
    require(data && bytes, "there is no memory to register");
    for (const auto& [address, holding] : holdings)
      if (address < u64(data) + bytes && u64(data) < address + holding.allocation->bytes)
        refuse(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "");
    hold(context, add_host_range(Allocation::kRegistered, data, bytes));
  });
}

CUresult cuMemHostUnregister(void* data) {
  return call([&] {
    drop_when_idle(u64(data), Allocation::kRegistered, "cuMemHostUnregister", CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* data, unsigned flags) {
  return call([&] {
    current_context();
    require(flags == 0 && address_space::find_host_range(u64(data)), "the memory is neither pinned nor registered");
    *address = u64(data);
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned) {
  return call([&] {
    const int device = current_context().device;
    if (peer->device == device || settings().link(device, peer->device) == Link::kAbsent)
      refuse(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "");
    if (peer->peers >> device & 1) refuse(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "");
    peer->peers |= 1u << device;
    for (auto& [address, holding] : holdings)
      if (holding.context == peer) holding.allocation->readers |= 1u << device;
  });
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  return call([&] {
    current_context();
    const Allocation* allocation = allocation_near(address);
    require(allocation && allocation->kind == Allocation::kDevice, "only memory from cuMemAlloc can be shared");
    const SharedHandle shared = share(*allocation);
    static_assert(sizeof shared <= sizeof *handle);
    *handle = {};
    memcpy(handle, &shared, sizeof shared);
  });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  return call([&] {
    Context& context = current_context();
    forbid_in_any_capture("cuIpcOpenMemHandle");
    require(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, "the flags must be CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS");
    SharedHandle shared;
    memcpy(&shared, &handle, sizeof shared);
    if (shared.process == getpid()) refuse(CUDA_ERROR_INVALID_CONTEXT, "a process cannot open its own IPC handle");
    if (settings().link(context.device, shared.device) == Link::kAbsent) refuse(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "");
    const std::string bytes(handle.reserved, sizeof handle);
    for (auto& [known, holding] : holdings)
      if (holding.context == &context && holding.handle == bytes) return void((++holding.opens, *address = known));
    *address = hold(context, map_peer(shared, context.device)).address;
    holdings[*address].handle = bytes;
  });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return call([&] { drop_when_idle(address, Allocation::kPeer, "cuIpcCloseMemHandle"); });
}
