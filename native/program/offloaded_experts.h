// Layers' routed experts, of which some lie in host memory. Experts are numbered through all the layers.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "native/program/tensors.h"

namespace octavo {

struct ExpertLayer {
  // Gate, up and down.
  std::array<Matrix, 3> matrices;
  std::vector<int32_t> first_unit;
  // Those that start out there, by their number in the layer.
  std::vector<int32_t> in_host;
};

class OffloadedExperts {
 public:
  virtual ~OffloadedExperts() = default;

  // Each pair is an expert in host memory, and a resident one of its layer with as many units. They change places, in
  // order with the device's other work.
  virtual void swap(std::span<const int32_t> pairs) = 0;
  // For each expert, how often it had been chosen while resident and while not, when this was last called. So it waits
  // for no later work.
  virtual void poll_counts(std::span<uint32_t> counts) = 0;
  // Into an ordinary matrix of one group.
  virtual void copy_unit(const Matrix& to, const Matrix& from, int unit) = 0;
};

}  // namespace octavo
