// A lane's 16 floats on the wire: 32 bytes that also hold their scale, and a tag that shows that they have arrived.
//
// The values are scaled by a power of two into [-1, 1] and rounded to float16, whose top exponent bit is then zero.
// That frees two bits in each of the eight words. Bit 14 of word i is bit i of the scale's exponent. Bit 30 is a tag,
// which flips each time that the slot is written. Every write covers the whole slot and the reader checks every word,
// so it needs no fence, separate flag or clearing. A value that is not finite, or reaches 2^126, corrupts all 16.
#pragma once

#include "kernels/cuda/collectives/waiting.cuh"

namespace octavo::cuda {

constexpr int kLaneValues = kSpanColumns / kWarpSize;
using LaneValues = float[kLaneValues];

class Packet {
 public:
  static OCTAVO_DEVICE Packet of(const LaneValues& values) {
    uint32_t largest = 0;
#pragma unroll
    for (float value : values) largest = max(largest, __float_as_uint(value) & 0x7fffffff);
    // The scale's float32 exponent field: 255 is infinity, and 254 minus a field is the reciprocal's.
    const uint32_t above = (largest >> 23) + 1;
    const uint32_t exponent = above < 254 ? above : 255;
    const float inverse = __uint_as_float((254 - min(above, 254u)) << 23);
    Packet packet;
#pragma unroll
    for (int i = 0; i < kWords; i++) {
      const Half2 pair = pack_halves(values[2 * i] * inverse, values[2 * i + 1] * inverse);
      packet.words_[i] = (pair & ~(kTagBit | kExponentBit)) | (exponent << (14 - i) & kExponentBit);
    }
    return packet;
  }

  // Multiplying by the scale is exact, so the fma rounds as an addition does.
  OCTAVO_DEVICE void add_to(LaneValues& sums) const {
    // Shifting by 9 + i takes bit 14 to bit 23 + i, in a float32's exponent field.
    uint32_t scale = 0;
#pragma unroll
    for (int i = 0; i < kWords; i++) scale |= (words_[i] & kExponentBit) << (9 + i);
#pragma unroll
    for (int i = 0; i < kWords; i++) {
      const Half2 pair = words_[i] & ~(kTagBit | kExponentBit);
      sums[2 * i] = fmaf(low_half(pair), __uint_as_float(scale), sums[2 * i]);
      sums[2 * i + 1] = fmaf(high_half(pair), __uint_as_float(scale), sums[2 * i + 1]);
    }
  }

  // `writes` counts the slot's earlier writes.
  OCTAVO_DEVICE void store(uint8_t* slot, uint32_t writes) const {
    const uint32_t tag = tag_after(writes);
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const uint32_t* words = words_ + 4 * half;
      store_relaxed(part(slot, half), {words[0] | tag, words[1] | tag, words[2] | tag, words[3] | tag});
    }
  }

  OCTAVO_DEVICE void load(uint8_t* slot) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const uint4 loaded = load_relaxed(part(slot, half));
      uint32_t* words = words_ + 4 * half;
      words[0] = loaded.x, words[1] = loaded.y, words[2] = loaded.z, words[3] = loaded.w;
    }
  }

  OCTAVO_DEVICE bool is_stale(uint32_t writes) const {
    const uint32_t tag = tag_after(writes);
    uint32_t differences = 0;
#pragma unroll
    for (uint32_t word : words_) differences |= word ^ tag;
    return differences & kTagBit;
  }

  // A cheaper test, from the slot's last word alone.
  static OCTAVO_DEVICE bool looks_stale(uint8_t* slot, uint32_t writes) {
    return (load_relaxed(reinterpret_cast<const uint32_t*>(slot + kPacketBytes) - 1) ^ tag_after(writes)) & kTagBit;
  }

 private:
  static constexpr int kWords = kLaneValues / 2;
  static constexpr uint32_t kExponentBit = 1u << 14, kTagBit = 1u << 30;

  // A slot starts as zeros, so the first write sets the tag.
  static OCTAVO_DEVICE uint32_t tag_after(uint32_t writes) { return writes % 2 ? 0 : kTagBit; }

  // Each of a warp's two accesses covers 512 adjacent bytes.
  static OCTAVO_DEVICE uint4* part(uint8_t* slot, int half) {
    return reinterpret_cast<uint4*>(slot) + half * kWarpSize + threadIdx.x % kWarpSize;
  }

  uint32_t words_[kWords];
};

// sums += the packets of `count` ranks from `first_rank` on, in rank order. `slot_of(rank)` gives where each lies.
template <int kAtOnce, typename SlotOf>
OCTAVO_DEVICE bool receive_packets(const Links& links, uint64_t patience_ns, int first_rank, int count, uint32_t writes,
                                   const SlotOf& slot_of, LaneValues& sums) {
  const int end = first_rank + count;
#pragma unroll 1
  for (int first = first_rank; first < end; first += kAtOnce) {
    Packet packets[kAtOnce] = {};
    bool missed = false;
    const bool arrived = wait_for_ranks(links, patience_ns, [&] {
      // Polling whole packets over PCIe would take the data's bandwidth, so after a miss a lane polls one word.
      if (missed) {
        const int polled = first + threadIdx.x % kWarpSize;
        const bool polls = polled < min(end, first + kAtOnce);
        const unsigned late = __ballot_sync(kAllLanes, polls && Packet::looks_stale(slot_of(polled), writes));
        if (late != 0) return late << first;
      }
      missed = true;
#pragma unroll
      for (int i = 0; i < kAtOnce; i++) {
        if (first + i < end) packets[i].load(slot_of(first + i));
      }
      unsigned stale = 0;
#pragma unroll
      for (int i = 0; i < kAtOnce; i++) stale |= (first + i < end && packets[i].is_stale(writes)) << i;
      return stale << first;
    });
    if (!arrived) return false;
#pragma unroll
    for (int i = 0; i < kAtOnce; i++) {
      if (first + i < end) packets[i].add_to(sums);
    }
  }
  return true;
}

}  // namespace octavo::cuda
