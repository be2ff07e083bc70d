// A decoded kernel: a run of operations, each of which works on all 32 lanes of a warp.
#pragma once

#include <vector>

#include "machine/basics.h"

namespace emulator {

constexpr u32 kLanes = 32;
constexpr u32 kAllLanes = ~0u;

// A slot holds one 32-bit word for each lane. A 64-bit value takes two: low words, then high words. Bits above a
// narrower value are unspecified. A predicate is a mask in its slot's first word.
constexpr u32 kSlotBytes = kLanes * sizeof(u32);

// An operand is a slot's byte offset in one of these areas, with the area in its low two bits.
enum Area : u32 { kRegisters, kConstants, kBlockValues, kThreadValues };
using Operand = u32;

enum BlockValue : u32 {
  kBlockIndex = 0,
  kBlockSize = 3,
  kGridSize = 6,
  kDynamicSharedBytes = 9,
  kSmIndex,
  kDynamicSharedAddress,  // 64 bits
  kBlockValueCount = kDynamicSharedAddress + 2,
};
enum ThreadValue : u32 { kThreadIndex = 0, kWarpIndex = 3, kThreadValueCount };

// Constants are shared by all kernels, and live as long as the process.
Operand constant(u64 value);
Operand lane_constant(u32 (*of_lane)(u32));
u8* constant_area();

struct Warp;
struct Op;

// Returns the operation to run next, or null when the warp cannot go on for now.
using Handler = const Op* (*)(Warp&, const Op*);

// The words are results, then sources, then immediates. Those past six spill over the following Op.
struct Op {
  Handler run;
  u32 words[6];

  u32 operator[](u32 index) const { return reinterpret_cast<const u32*>(this)[2 + index]; }
};

constexpr u32 op_length(u32 words) { return (words + 2 + 7) / 8; }

struct SourceLine {
  u32 file = 0, line = 0;
};

// What the timing model charges for. A move is free, since ptxas removes nearly all of them.
enum class Unit : u8 { kPlain, kMove, kDivision, kShuffle, kRedux, kMma, kBranch, kGuard, kSleep };

struct Site {
  // Where an operation came from: the innermost inlined line, and the kernel's own.
  SourceLine inner, outer;
  u32 basic_block = 0;
  u32 instructions = 0;  // 1 on the first operation of each PTX instruction

  Unit unit = Unit::kPlain;
  u8 results = 0, sources = 0;
  bool issues : 1 = false;  // like `instructions`, but never on a guard
  bool bypasses_l1 : 1 = false, system_scope : 1 = false, releases : 1 = false, acquires_atomically : 1 = false;
  bool acquires : 1 = false, non_coherent : 1 = false;
  bool heads_spin_loop : 1 = false;
};

struct Dim3 {
  u32 x = 1, y = 1, z = 1;
  u64 volume() const { return u64(x) * y * z; }
  bool operator==(const Dim3&) const = default;
};

struct Parameter {
  u32 offset, bytes;
};

struct Kernel {
  std::string name;
  std::vector<Op> code;
  std::vector<Site> sites;                   // by index in `code`
  std::vector<std::vector<u32>> successors;  // by basic block
  std::vector<std::string> files;
  std::vector<std::string> unknown;  // instructions that fail if they are reached
  std::vector<Parameter> parameters;
  u32 parameter_bytes = 0;
  u32 slots = 0;
  u32 static_shared_bytes = 0;
  u32 local_bytes = 0;
  u32 max_threads = 0;        // from .maxntid; 0 is no limit
  u32 required_threads = 0;   // from .reqntid
  u32 machine_registers = 0;  // for each thread, where the image has SM120 code; else 0

  // What the race check has learnt of the narrowest store to shared memory. Any value is safe to start from.
  mutable u32 shared_cell_shift = 4;

  const Site& site(const Op* op) const { return sites[op - code.data()]; }
  std::string describe(const Op* op) const;
};

}  // namespace emulator
