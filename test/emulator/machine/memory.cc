#include "machine/memory.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <vector>

#include "machine/settings.h"

namespace emulator {

u64 address_space::start = 0;
Allocation* address_space::granules[kBytes >> kGranuleBits];

namespace {

using namespace address_space;

constexpr u32 kHandleMagic = 0x4f435456;
constexpr u64 kGranule = u64(1) << kGranuleBits;
constexpr u64 kGranuleCount = kBytes >> kGranuleBits;

// The file holds the data, then the written bytes, then the written pages, each at the allocation's offset.
enum Plane : u64 { kData, kWrittenBytes, kWrittenPages, kPlanes };
int file = -1;
u8* file_view = nullptr;
u64 next_granule = 1;

std::mutex host_lock;
auto& host_ranges = *new std::vector<Allocation*>;
struct sigaction previous_handler;

void report_host_access(int signal, siginfo_t* info, void* context) {
  if (u64(info->si_addr) - start < kBytes) {
    constexpr char kMessage[] = "virtual GPU: the host read or wrote device memory directly\n";
    [[maybe_unused]] const auto written = write(STDERR_FILENO, kMessage, sizeof kMessage - 1);
    ::signal(SIGSEGV, SIG_DFL);
  } else if (previous_handler.sa_flags & SA_SIGINFO) {
    previous_handler.sa_sigaction(signal, info, context);
  } else {
    sigaction(SIGSEGV, &previous_handler, nullptr);
  }
}

u8* map_file(int descriptor, u64 offset, u64 bytes) {
  void* view = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, descriptor, offset);
  if (view == MAP_FAILED) raise(Status::kOutOfMemory, "cannot map device memory: %s", strerror(errno));
  madvise(view, bytes, MADV_DONTDUMP);
  return static_cast<u8*>(view);
}

void open_address_space() {
  if (file_view) return;
  void* range = mmap(nullptr, kBytes + kGranule, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  file = memfd_create("virtual-gpu", MFD_CLOEXEC);
  if (range == MAP_FAILED || file < 0 || ftruncate(file, kPlanes * kBytes) != 0)
    raise(Status::kOutOfMemory, "cannot reserve the devices' address space: %s", strerror(errno));
  file_view = map_file(file, 0, kPlanes * kBytes);
  start = round_up(u64(range), kGranule);
  struct sigaction handler = {};
  handler.sa_sigaction = report_host_access;
  handler.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGSEGV, &handler, &previous_handler);
}

u64 granules_for(u64 bytes) { return (bytes >> kGranuleBits) + 1; }

// Addresses are reused as late as possible, so that a stale pointer faults.
u64 stamp_bytes(const Allocation& allocation) { return (allocation.bytes / 4 + 1) * sizeof(u64); }

Allocation& place(Allocation::Kind kind, u64 bytes, int owner, int reader) {
  open_address_space();
  const u64 needed = granules_for(bytes) + 1;
  for (u64 run = 0, tried = 0; run < needed; ++tried, ++next_granule) {
    if (tried > 2 * kGranuleCount) raise(Status::kOutOfMemory, "the devices' address space is full");
    if (next_granule == kGranuleCount) next_granule = 1, run = 0;
    run = granules[next_granule] ? 0 : run + 1;
  }
  const u64 first = next_granule - needed;
  auto* allocation =
      new Allocation{kind, start + first * kGranule, bytes, nullptr, owner, 1u << reader, nullptr, nullptr};
  for (u64 i = 0; i + 1 < needed; ++i) granules[first + i] = allocation;
  return *allocation;
}

void discard(Plane plane, u64 offset, u64 bytes) {
  fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, plane * kBytes + offset, bytes);
}

}  // namespace

Allocation* address_space::find_host_range(u64 address) {
  const std::lock_guard guard(host_lock);
  for (Allocation* range : host_ranges)
    if (address - range->address < range->bytes) return range;
  return nullptr;
}

Allocation& allocate_device(u64 bytes, int device) {
  Allocation& allocation = place(Allocation::kDevice, bytes, device, device);
  allocation.data = file_view + (allocation.address - start);
  if (settings().checks & kUnwritten) {
    allocation.written_bytes = allocation.data + kWrittenBytes * kBytes;
    allocation.written_pages = allocation.data + kWrittenPages * kBytes;
  }
  if (settings().checks & kFences) {
    void* stamps = mmap(nullptr, stamp_bytes(allocation), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stamps == MAP_FAILED) raise(Status::kOutOfMemory, "the host has no room to check the order of accesses");
    allocation.stamps = static_cast<u64*>(stamps);
  }
  return allocation;
}

Allocation& add_host_range(Allocation::Kind kind, void* data, u64 bytes) {
  open_address_space();
  const std::lock_guard guard(host_lock);
  return *host_ranges.emplace_back(
      new Allocation{kind, u64(data), bytes, static_cast<u8*>(data), -1, ~0u, nullptr, nullptr});
}

SharedHandle share(const Allocation& allocation) {
  return {kHandleMagic,
          getpid(),
          file,
          allocation.device,
          allocation.address - start,
          allocation.bytes,
          allocation.written_bytes != nullptr};
}

Allocation& map_peer(const SharedHandle& handle, int device) {
  if (handle.magic != kHandleMagic) raise(Status::kInvalidValue, "the bytes given are no IPC memory handle");
  const int theirs = open(format("/proc/%d/fd/%d", handle.process, handle.file).c_str(), O_RDWR | O_CLOEXEC);
  if (theirs < 0) raise(Status::kInvalidValue, "the process that made this IPC handle is gone: %s", strerror(errno));
  Allocation& allocation = place(Allocation::kPeer, handle.bytes, handle.device, device);
  allocation.data = map_file(theirs, handle.offset, handle.bytes);
  if (handle.tracks_writes) {
    allocation.written_bytes = map_file(theirs, kWrittenBytes * kBytes + handle.offset, handle.bytes);
    allocation.written_pages = map_file(theirs, kWrittenPages * kBytes + handle.offset, handle.bytes);
  }
  close(theirs);
  return allocation;
}

void release(Allocation& allocation) {
  const u64 offset = allocation.address - start;
  if (offset >= kBytes) {
    const std::lock_guard guard(host_lock);
    std::erase(host_ranges, &allocation);
  } else {
    for (u64 i = 0; i < granules_for(allocation.bytes); ++i) granules[(offset >> kGranuleBits) + i] = nullptr;
  }
  if (allocation.kind == Allocation::kDevice)
    for (Plane plane : {kData, kWrittenBytes, kWrittenPages})
      discard(plane, offset, round_up(allocation.bytes, kPageBytes));
  if (allocation.kind == Allocation::kPeer)
    for (u8* view : {allocation.data, allocation.written_bytes, allocation.written_pages})
      if (view) munmap(view, allocation.bytes);
  if (allocation.stamps) munmap(allocation.stamps, stamp_bytes(allocation));
  delete &allocation;
}

void fill(Allocation& allocation, u64 offset, u64 bytes, u32 pattern) {
  u8* to = allocation.data + offset;
  if (pattern == 0 && allocation.kind == Allocation::kDevice && bytes >= 64 * kPageBytes) {
    discard(kData, allocation.address - start + offset, bytes);
  } else if (pattern == u8(pattern) * 0x01010101u) {
    memset(to, u8(pattern), bytes);
  } else {
    for (u64 at = 0; at < bytes; at += 4) memcpy(to + at, &pattern, std::min<u64>(4, bytes - at));
  }
  mark_written(allocation, offset, bytes);
}

void mark_written(Allocation& allocation, u64 offset, u64 bytes) {
  if (!allocation.written_bytes || allocation.wholly_written) return;
  allocation.wholly_written = bytes == allocation.bytes;
  const u64 end = offset + bytes;
  const u64 first_page = round_up(offset, kPageBytes) / kPageBytes;
  const u64 end_page = (end == allocation.bytes ? round_up(end, kPageBytes) : end) / kPageBytes;
  if (first_page >= end_page) {
    memset(allocation.written_bytes + offset, 1, bytes);
    return;
  }
  memset(allocation.written_bytes + offset, 1, first_page * kPageBytes - offset);
  memset(allocation.written_pages + first_page, 1, end_page - first_page);
  if (end > end_page * kPageBytes) memset(allocation.written_bytes + end_page * kPageBytes, 1, end % kPageBytes);
}

}  // namespace emulator
