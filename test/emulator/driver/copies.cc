// Copies and fills. As on the real driver, one from pageable memory is staged before the call returns, and one to
// pageable memory waits.
#include "driver/stream.h"
#include "machine/links.h"
#include "timing/log.h"

using namespace emulator;

namespace {

// Looked up again when the work runs, since a graph may outlive the memory that it names.
struct Range {
  Allocation* allocation;
  u64 offset;

  Range(u64 address, u64 bytes) : allocation(allocation_near(address)) {
    if (!allocation) refuse(CUDA_ERROR_INVALID_VALUE, format("0x%lx is in no allocation", address));
    offset = address - allocation->address;
    if (offset > allocation->bytes || bytes > allocation->bytes - offset)
      refuse(CUDA_ERROR_INVALID_VALUE,
             format("%lu bytes at offset %lu overrun an allocation of %lu", bytes, offset, allocation->bytes));
  }
  u8* data() const { return allocation->data + offset; }
};

void copy_between(CUdeviceptr to, CUdeviceptr from, u64 bytes, Stream& stream) {
  if (!bytes) return;
  const int target_device = Range(to, bytes).allocation->device, source_device = Range(from, bytes).allocation->device;
  if (const auto timed = timed_call(stream.context->device, &stream))
    log_timing(*timed, "copy", format(R"("from":%d,"to":%d,"bytes":%lu)", source_device, target_device, bytes));
  submit(stream, [=, device = stream.context->device] {
    const Range target(to, bytes), source(from, bytes);
    if (skips_work()) return;
    copy_over_links(device, target.allocation, target.data(), source.allocation, source.data(), bytes);
    mark_written(*target.allocation, target.offset, bytes);
  });
}

bool is_pageable(const void* data) {
  const Allocation* allocation = allocation_near(u64(data));
  require(!allocation || allocation->device < 0, "a device address was given for host memory");
  return !allocation;
}

void upload(CUdeviceptr to, const void* from, u64 bytes, Stream& stream) {
  if (!bytes || !is_pageable(from)) return copy_between(to, u64(from), bytes, stream);
  Range(to, bytes);
  std::shared_ptr<u8[]> staged;
  if (!stream.capture && !is_launch_only()) staged.reset(new u8[bytes]), from = memcpy(staged.get(), from, bytes);
  submit(stream, [to, from, bytes, staged] {
    const Range target(to, bytes);
    if (skips_work()) return;
    memcpy(target.data(), from, bytes);
    mark_written(*target.allocation, target.offset, bytes);
  });
}

// Says whether it waited.
bool download(void* to, CUdeviceptr from, u64 bytes, Stream& stream) {
  if (!bytes || !is_pageable(to)) return copy_between(u64(to), from, bytes, stream), false;
  Range(from, bytes);
  submit(stream, [=] { skips_work() ? memset(to, 0, bytes) : memcpy(to, Range(from, bytes).data(), bytes); });
  if (!stream.capture) synchronize(stream, "cuMemcpyDtoHAsync");
  return true;
}

CUresult set(CUdeviceptr to, u32 pattern, u64 count, u32 width, CUstream stream) {
  return call([&] {
    const u64 bytes = count * width;
    if (!bytes) return;
    require(to % width == 0, "the address is not aligned to the value");
    Range(to, bytes);
    submit(stream_of(stream), [=] {
      const Range target(to, bytes);
      fill(*target.allocation, target.offset, bytes, pattern);
    });
  });
}

}  // namespace

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return call([&] { upload(to, from, bytes, stream_of(stream)); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return call([&] { download(to, from, bytes, stream_of(stream)); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return call([&] { copy_between(to, from, bytes, stream_of(stream)); });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  if (!allocation_near(from)) return cuMemcpyHtoDAsync(to, reinterpret_cast<const void*>(from), bytes, stream);
  if (!allocation_near(to)) return cuMemcpyDtoHAsync(reinterpret_cast<void*>(to), from, bytes, stream);
  return cuMemcpyDtoDAsync(to, from, bytes, stream);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return call([&] {
    forbid_in_any_capture("cuMemcpyHtoD");
    upload(to, from, bytes, stream_of(nullptr));
    synchronize(stream_of(nullptr), "cuMemcpyHtoD");
  });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return call([&] {
    forbid_in_any_capture("cuMemcpyDtoH");
    if (!download(to, from, bytes, stream_of(nullptr))) synchronize(stream_of(nullptr), "cuMemcpyDtoH");
  });
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return cuMemcpyDtoDAsync(to, from, bytes, nullptr);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return set(to, value * 0x01010101u, count, 1, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
  return set(to, value * 0x00010001u, count, 2, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return set(to, value, count, 4, stream);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  return cuMemsetD8Async(to, value, count, nullptr);
}

CUresult cuMemsetD16(CUdeviceptr to, unsigned short value, size_t count) {
  return cuMemsetD16Async(to, value, count, nullptr);
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
  return cuMemsetD32Async(to, value, count, nullptr);
}
