// The address space. Device addresses lie in a range that the host cannot touch, each allocation far from the next.
// Their bytes live in one sparse, nameless file, which peers map and which vanishes with its last user.
#pragma once

#include "machine/basics.h"

namespace emulator {

struct Allocation {
  enum Kind : u8 { kDevice, kPeer, kPinned, kRegistered } kind;
  u64 address, bytes;
  u8* data;

  int device;         // its owner
  u32 readers;        // a bit for each device that may reach it
  u8* written_pages;  // under the check for unwritten memory: a flag for each wholly written page,
  u8* written_bytes;  // and for each byte of the others
  bool wholly_written = false;
  // Under the check of global memory's order: a stamp for each word, and the latest launch among them.
  u64* stamps = nullptr;
  mutable u64 last_writer = 0;
};

constexpr u64 kPageBytes = 4096;

// What another process needs to map an allocation.
struct SharedHandle {
  u32 magic;
  i32 process, file, device;
  u64 offset, bytes;
  bool tracks_writes;
};

// These change the address space, under the driver's lock. Kernels may be running meanwhile.
Allocation& allocate_device(u64 bytes, int device);
Allocation& add_host_range(Allocation::Kind kind, void* data, u64 bytes);
Allocation& map_peer(const SharedHandle& handle, int device);
SharedHandle share(const Allocation& allocation);
void release(Allocation& allocation);

// Fills with a repeated 32-bit pattern. Zeros take no memory.
void fill(Allocation& allocation, u64 offset, u64 bytes, u32 pattern);
void mark_written(Allocation& allocation, u64 offset, u64 bytes);

namespace address_space {
constexpr u32 kGranuleBits = 24;
constexpr u64 kBytes = u64(1) << 42;
extern u64 start;
extern Allocation* granules[kBytes >> kGranuleBits];
Allocation* find_host_range(u64 address);
}  // namespace address_space

// The allocation that an address is in or just past, if any.
inline Allocation* allocation_near(u64 address) {
  const u64 offset = address - address_space::start;
  return offset < address_space::kBytes ? address_space::granules[offset >> address_space::kGranuleBits]
                                        : address_space::find_host_range(address);
}

}  // namespace emulator
