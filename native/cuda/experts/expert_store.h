// Experts that lie partly in pinned host memory. An expert's gate, up and down tiles are one *slot*, in its layer's
// GPU memory or its host memory, and a table on the GPU tells the kernels which. Graphs hold only the table's address.
#pragma once

#include <map>
#include <optional>

#include "kernels/cuda/matmul/params.h"
#include "native/cuda/experts/expert_streamer.h"
#include "native/program/offloaded_experts.h"

namespace octavo::cuda {

class ExpertStore final : public OffloadedExperts {
 public:
  // Sets the matrices' `data`, which is their exponents and mantissas, and `offloaded`.
  ExpertStore(Context& context, std::span<ExpertLayer> layers, bool streams);

  static ExpertStore& of(const Matrix& matrix) { return static_cast<ExpertStore&>(*matrix.offloaded); }

  void swap(std::span<const int32_t> pairs) override;
  void poll_counts(std::span<uint32_t> counts) override;
  void copy_unit(const Matrix& to, const Matrix& from, int unit) override;

  // Throws unless these are one layer's matrices and units.
  int layer_of(const std::array<Matrix, 3>& matrices, const std::vector<int32_t>& first_unit) const;
  // Tells a launch of `params.rows` rows where the layer's experts are.
  void bind(int layer, MoeParams& params);
  // Loads strips of one unit from pinned memory, which must stay until the main stream has passed this.
  void write_strips(const Matrix& matrix, unsigned first_strip, unsigned strips, const uint8_t* tiles);

 private:
  struct Layer {
    ExpertLayer given;
    int first_expert;
    ExpertPlace* places;
    ExpertStreamer::HostMemory host;
    // By role.
    size_t unit_bytes[3];
  };
  struct Expert {
    int layer, first_unit, units;
    bool is_in_host;
    uint8_t* slot;
  };
  struct Source {
    int layer, role;
  };

  void add_layer(ExpertLayer& given);
  // Of that role's tiles in the slot. Role 3 is its end.
  size_t offset_of(const Expert& expert, int role) const;
  ExpertPlace place_of(int expert) const;
  // A unit's tiles, and whether they are in host memory.
  std::pair<uint8_t*, bool> tiles_of(const Matrix& matrix, int unit) const;

  Context& context_;
  std::vector<Layer> layers_;
  std::vector<Expert> experts_;
  // By a matrix's `data`.
  std::map<const void*, Source> sources_;
  uint32_t *counts_, *polled_counts_;
  CUevent polled_;
  Function swap_experts_;
  std::optional<ExpertStreamer> streamer_;
};

}  // namespace octavo::cuda
