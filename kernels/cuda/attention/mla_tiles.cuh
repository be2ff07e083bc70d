// A warp's slice of a 16-key tile in `mla_attention`, for each format of the cache: how it is copied into shared
// memory, and how it becomes the A operands of the two matmuls.
#pragma once

#include "kernels/cuda/attention/fp8.cuh"
#include "kernels/cuda/attention/mla_work_item.cuh"

namespace octavo::cuda {

// An mma's k, and a warp's steps along the width, of which the last is the RoPE one.
constexpr int kStepValues = 16, kLatentSteps = kWarpLatent / kStepValues, kSteps = kLatentSteps + 1;
static_assert(kWarpRope == kStepValues && kWarpLatent == kFp8Block);

// In shared memory a key is its latent, its RoPE part, and 16 bytes that are padding or its scales. Without
// RoPE that part is left unused.
template <bool kFp8>
struct TileShape {
  static constexpr int kStride = MlaParams::key_stride(kFp8), kValueBytes = kFp8 ? 1 : 2;
  static constexpr int kRopeAt = kValueBytes * kKvLoraRank, kScalesAt = kRopeAt + 2 * kQkRopeDim;

  OCTAVO_DEVICE static int latent_of(int warp) { return kValueBytes * warp * kWarpLatent; }
  OCTAVO_DEVICE static int rope_of(int warp) { return kRopeAt + 2 * warp * kWarpRope; }
  OCTAVO_DEVICE static int scale_of(int warp) { return kScalesAt + 4 * warp; }
};

template <bool kFp8, bool kRope>
class TileCopier {
 public:
  OCTAVO_DEVICE TileCopier(const MlaParams& p, const WorkItem& item, int warp, int lane) : p_(p), item_(item) {
    // Eight lanes copy 128 bytes of one key, or the RoPE values of four keys whose banks differ.
    const int first_key = lane / 8 % 2 + lane / 16 * 8;
    own_key_ = first_key + lane % 8 / 2 * 2;
    latent_from_ = Shape::latent_of(warp) + lane % 8 * 16;
    rope_from_ = Shape::rope_of(warp) + lane % 2 * 16;
    latent_to_ = first_key * Shape::kStride + latent_from_;
    rope_to_ = own_key_ * Shape::kStride + rope_from_;
  }

  // The slot of this lane's key in the tile that starts at `first`, or -1 past the end.
  OCTAVO_DEVICE int look_up(int first) const {
    const int key = first + own_key_;
    if (key >= item_.end_key) return -1;
    if (!item_.slots) return p_.table.slot(item_.sequence, key);
    // Only keys without RoPE are pooled.
    return kRope ? item_.slots[key] : p_.selected.slot(item_.slots, p_.table, item_.sequence, item_.position, key);
  }

  // Keys past the end become zeros, since the cache may hold NaN there.
  OCTAVO_DEVICE void start(uint32_t stage, int own_slot) const {
#pragma unroll
    for (int key = 0; key < 8; key += 2) {
      const int slot = __shfl_sync(kAllLanes, own_slot, key, 8);
      const uint8_t* from = key_at(slot) + latent_from_;
      copy_async_or_zero(stage + latent_to_ + key * Shape::kStride, from, slot >= 0);
      if constexpr (!kFp8) copy_async_or_zero(stage + latent_to_ + key * Shape::kStride + 128, from + 128, slot >= 0);
    }
    if constexpr (kFp8) {
      constexpr Fp8Layout kLayout{key_width(kRope)};
      const unsigned slot = max(own_slot, 0), warp = threadIdx.x / kWarpSize;
      const uint8_t* rope = p_.cache + kLayout.halves_at(slot) + (rope_from_ - Shape::kRopeAt);
      if constexpr (kRope) copy_async_or_zero(stage + rope_to_, rope, own_slot >= 0);
      if (threadIdx.x % 2 == 0) {
        copy_async_word_or_zero(stage + own_key_ * Shape::kStride + Shape::scale_of(warp),
                                p_.cache + kLayout.scales_at(slot) + 4 * warp, own_slot >= 0);
      }
    } else if constexpr (kRope) {
      copy_async_or_zero(stage + rope_to_, key_at(own_slot) + rope_from_, own_slot >= 0);
    }
  }

 private:
  using Shape = TileShape<kFp8>;

  OCTAVO_DEVICE const uint8_t* key_at(int slot) const {
    const size_t row = static_cast<unsigned>(max(slot, 0));
    return p_.cache + (kFp8 ? Fp8Layout{key_width(kRope)}.codes_at(row) : row * (2 * key_width(kRope)));
  }

  const MlaParams& p_;
  const WorkItem& item_;
  int own_key_, latent_from_, rope_from_, latent_to_, rope_to_;
};

// `use(step, fragment)` is called for each step in turn.
template <bool kFp8>
class TileReader {
 public:
  OCTAVO_DEVICE TileReader(uint32_t stage, int warp, int lane) : stage_(stage), warp_(warp), lane_(lane) {}

  // Where a lane's pair `half` of the B operand lies among a latent step's values. A word of codes is both pairs.
  OCTAVO_DEVICE static int query_offset(int lane, int half) {
    return kFp8 ? lane % 4 * 4 + 2 * half : 8 * half + lane % 4 * 2;
  }

  // What the widened codes of key lane / 4 + 8 * half are to be multiplied by.
  OCTAVO_DEVICE float gain(int half) const {
    const uint32_t scale = stage_ + (lane_ / 4 + 8 * half) * Shape::kStride + Shape::scale_of(warp_);
    return *reinterpret_cast<const float*>(shared_pointer(scale)) * kFp8Gain;
  }

  // Keys along m.
  template <bool kRope, typename Use>
  OCTAVO_DEVICE void for_keys(Use use) const {
    Half2 loaded[4];
#pragma unroll
    for (int step = 0; step < kLatentSteps; step++) {
      if constexpr (kFp8) {
        if (step % 2 == 0) load_matrices(loaded, by_key() + Shape::latent_of(warp_) + step * kStepValues);
        const uint32_t low = loaded[step % 2 * 2], high = loaded[step % 2 * 2 + 1];
        const Half2 fragment[] = {widen_codes<0, 1>(low), widen_codes<0, 1>(high), widen_codes<2, 3>(low),
                                  widen_codes<2, 3>(high)};
        use(step, fragment);
      } else {
        load_matrices(loaded, by_key() + Shape::latent_of(warp_) + 2 * step * kStepValues);
        use(step, loaded);
      }
    }
    if constexpr (kRope) {
      load_matrices(loaded, by_key() + Shape::rope_of(warp_));
      use(kLatentSteps, loaded);
    }
  }

  // Values along m. ldmatrix moves codes in twos, so in FP8 rows g and g + 8 are the values 2g and 2g + 1.
  template <typename Use>
  OCTAVO_DEVICE void for_values(Use use) const {
    Half2 loaded[4];
#pragma unroll
    for (int step = 0; step < kLatentSteps; step++) {
      if constexpr (kFp8) {
        if (step % 2 == 0) load_matrices_transposed(loaded, by_key() + Shape::latent_of(warp_) + step * kStepValues);
        const uint32_t low = loaded[step % 2 * 2], high = loaded[step % 2 * 2 + 1];
        const Half2 fragment[] = {widen_codes<0, 2>(low), widen_codes<1, 3>(low), widen_codes<0, 2>(high),
                                  widen_codes<1, 3>(high)};
        use(step, fragment);
      } else {
        const uint32_t values = stage_ + (lane_ % 8 + lane_ / 16 * 8) * Shape::kStride + lane_ / 8 % 2 * 16;
        load_matrices_transposed(loaded, values + Shape::latent_of(warp_) + 2 * step * kStepValues);
        use(step, loaded);
      }
    }
  }

 private:
  using Shape = TileShape<kFp8>;

  OCTAVO_DEVICE uint32_t by_key() const { return stage_ + lane_ % 16 * Shape::kStride + lane_ / 16 * 16; }

  uint32_t stage_;
  int warp_, lane_;
};

}  // namespace octavo::cuda
