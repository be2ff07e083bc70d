#include "native/cuda/experts/expert_store.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <stdexcept>

#include "native/cuda/ops/matmul_plan.h"

namespace octavo::cuda {
namespace {

constexpr size_t kLineBytes = 128;

void require(bool condition, const char* message) {
  if (!condition) throw std::runtime_error(message);
}

}  // namespace

ExpertStore::ExpertStore(Context& context, std::span<ExpertLayer> layers, bool streams)
    : context_(context), polled_(context.create_event()), swap_experts_(context.function("swap_experts")) {
  require(!layers.empty(), "there should be a layer of experts");
  for (ExpertLayer& layer : layers) add_layer(layer);
  const size_t count_bytes = 2 * experts_.size() * sizeof(uint32_t);
  counts_ = static_cast<uint32_t*>(context.allocate(count_bytes));
  polled_counts_ = static_cast<uint32_t*>(context.allocate_pinned(count_bytes));
  OCTAVO_CUDA(cuEventRecord, polled_, context.stream());
  if (!streams) return;
  std::vector<ExpertStreamer::HostMemory> memories;
  for (const Layer& layer : layers_) memories.push_back(layer.host);
  streamer_.emplace(context, std::move(memories));
}

void ExpertStore::add_layer(ExpertLayer& given) {
  const std::vector<int32_t>& first_unit = given.first_unit;
  const int index = layers_.size(), count = std::ssize(first_unit) - 1, first_expert = experts_.size();
  require(count > 0 && first_unit[0] == 0 && std::ranges::is_sorted(first_unit), "firstUnit should rise from 0");
  Layer& layer = layers_.emplace_back();
  for (int role = 0; role < 3; role++) {
    Matrix& matrix = given.matrices[role];
    require(matrix.groups == first_unit.back(), "firstUnit should end at the number of units");
    matrix.data = context_.allocate(matmul::scale_bytes(matrix));
    matrix.offloaded = this;
    sources_[matrix.data] = {index, role};
    const PackedMatrix packed = matmul::packed_experts(matrix);
    layer.unit_bytes[role] = size_t(packed.strips) * packed.strip_bytes;
  }
  layer.given = given;
  layer.first_expert = first_expert;

  for (int at = 0; at < count; at++)
    experts_.push_back({index, first_unit[at], first_unit[at + 1] - first_unit[at], false, nullptr});
  const std::span own = std::span(experts_).last(count);
  for (const int expert : given.in_host) {
    require(expert >= 0 && expert < count, "inHost should name experts of its layer");
    own[expert].is_in_host = true;
  }
  size_t bytes[2] = {};
  for (const Expert& expert : own) bytes[expert.is_in_host] += offset_of(expert, 3);
  uint8_t* next[] = {static_cast<uint8_t*>(context_.allocate(bytes[0])),
                     bytes[1] ? static_cast<uint8_t*>(context_.allocate_pinned_unfilled(bytes[1])) : nullptr};
  layer.host = {next[1], bytes[1]};
  std::vector<ExpertPlace> places(first_unit.back());
  for (int at = 0; at < count; at++) {
    Expert& expert = own[at];
    expert.slot = next[expert.is_in_host];
    next[expert.is_in_host] += offset_of(expert, 3);
    if (expert.units > 0) places[expert.first_unit] = place_of(first_expert + at);
  }
  const size_t table_bytes = places.size() * sizeof(ExpertPlace);
  layer.places = static_cast<ExpertPlace*>(context_.allocate(table_bytes));
  OCTAVO_CUDA(cuMemcpyHtoDAsync, address(layer.places), places.data(), table_bytes, context_.stream());
  context_.synchronize();
}

size_t ExpertStore::offset_of(const Expert& expert, int role) const {
  size_t offset = 0;
  for (const size_t bytes : std::span(layers_[expert.layer].unit_bytes, role))
    offset += (expert.units * bytes + kLineBytes - 1) / kLineBytes * kLineBytes;
  return offset;
}

ExpertPlace ExpertStore::place_of(int index) const {
  const Expert& expert = experts_[index];
  ExpertPlace place{.tiles = {}, .counter = 2u * index + expert.is_in_host};
  for (int role = 0; role < 3; role++) {
    const size_t before = expert.first_unit * layers_[expert.layer].unit_bytes[role];
    place.tiles[role] = reinterpret_cast<const uint8_t*>(address(expert.slot) + offset_of(expert, role) - before);
  }
  return place;
}

std::pair<uint8_t*, bool> ExpertStore::tiles_of(const Matrix& matrix, int unit) const {
  const auto [index, role] = sources_.at(matrix.data);
  const Layer& layer = layers_[index];
  const std::vector<int32_t>& first_unit = layer.given.first_unit;
  const Expert& expert =
      experts_[layer.first_expert + (std::ranges::upper_bound(first_unit, unit) - first_unit.begin()) - 1];
  return {expert.slot + offset_of(expert, role) + (unit - expert.first_unit) * layer.unit_bytes[role],
          expert.is_in_host};
}

int ExpertStore::layer_of(const std::array<Matrix, 3>& matrices, const std::vector<int32_t>& first_unit) const {
  const int layer = sources_.at(matrices[0].data).layer;
  const ExpertLayer& given = layers_[layer].given;
  require(
      std::ranges::equal(matrices, given.matrices, {}, &Matrix::data, &Matrix::data) && first_unit == given.first_unit,
      "offloaded experts should be used as the layer that they were made as");
  return layer;
}

void ExpertStore::bind(int index, MoeParams& params) {
  const Layer& layer = layers_[index];
  params.places = layer.places;
  // So many rows choose nearly every expert, and are never in a graph.
  if (streamer_ && params.rows > kMaxDecodingRows)
    params.host_shift = address(streamer_->copy_of(index)) - address(layer.host.data());
  else
    params.counts = counts_;
}

void ExpertStore::write_strips(const Matrix& matrix, unsigned first_strip, unsigned strips, const uint8_t* tiles) {
  const PackedMatrix packed = matmul::packed_experts(matrix);
  const auto [unit_tiles, is_in_host] = tiles_of(matrix, first_strip / packed.strips);
  uint8_t* to = unit_tiles + size_t{first_strip % packed.strips} * packed.strip_bytes;
  const size_t bytes = size_t{strips} * packed.strip_bytes;
  if (streamer_) streamer_->forget(sources_.at(matrix.data).layer);
  if (is_in_host)
    std::memcpy(to, tiles, bytes);
  else
    OCTAVO_CUDA(cuMemcpyHtoDAsync, address(to), tiles, bytes, context_.stream());
}

void ExpertStore::swap(std::span<const int32_t> pairs) {
  const auto exists = [&](int expert) { return expert >= 0 && expert < std::ssize(experts_); };
  require(pairs.size() % 2 == 0 && std::ranges::all_of(pairs, exists) &&
              std::set(pairs.begin(), pairs.end()).size() == pairs.size(),
          "a swap takes pairs of experts, and each expert once");
  for (size_t at = 0; at < pairs.size(); at += 2) {
    const Expert &entering = experts_[pairs[at]], &leaving = experts_[pairs[at + 1]];
    require(entering.is_in_host && !leaving.is_in_host && entering.layer == leaving.layer &&
                entering.units == leaving.units && entering.units > 0,
            "an absent expert can change places only with a resident one of its layer and size");
  }
  while (!pairs.empty()) {
    SwapExpertsParams params{};
    const size_t count = std::min<size_t>(pairs.size() / 2, SwapExpertsParams::kMaxSwaps);
    for (SwapExpertsParams::Swap& swap : std::span(params.swaps, count)) {
      Expert &entering = experts_[pairs[0]], &leaving = experts_[pairs[1]];
      std::swap(entering.slot, leaving.slot);
      std::swap(entering.is_in_host, leaving.is_in_host);
      ExpertPlace* table = layers_[entering.layer].places;
      swap = {entering.slot,
              leaving.slot,
              offset_of(entering, 3),
              {table + entering.first_unit, table + leaving.first_unit},
              {place_of(pairs[0]), place_of(pairs[1])}};
      if (streamer_) streamer_->forget(entering.layer);
      pairs = pairs.subspan(2);
    }
    context_.launch(swap_experts_, Grid(SwapExpertsParams::kBlocks, count), SwapExpertsParams::kThreads, 0, params);
  }
}

void ExpertStore::poll_counts(std::span<uint32_t> counts) {
  require(counts.size() == 2 * experts_.size(), "there should be two counts for each expert");
  OCTAVO_CUDA(cuEventSynchronize, polled_);
  std::copy_n(polled_counts_, counts.size(), counts.begin());
  OCTAVO_CUDA(cuMemcpyDtoHAsync, polled_counts_, address(counts_), counts.size_bytes(), context_.stream());
  OCTAVO_CUDA(cuEventRecord, polled_, context_.stream());
}

void ExpertStore::copy_unit(const Matrix& to, const Matrix& from, int unit) {
  require(
      unit < from.groups && to.type == from.type && to.scaled == from.scaled && to.has_shape(1, from.rows, from.cols),
      "a unit can be copied only to a matrix of its own shape");
  const PackedMatrix target = matmul::packed(to), source = matmul::packed_experts(from);
  const CUstream stream = context_.stream();
  const auto copy = [&](const void* into, const void* out_of, size_t bytes) {
    OCTAVO_CUDA(cuMemcpyDtoDAsync, address(into), address(out_of), bytes, stream);
  };
  const auto [tiles, is_in_host] = tiles_of(from, unit);
  const size_t bytes = size_t(source.strips) * source.strip_bytes;
  if (is_in_host)
    OCTAVO_CUDA(cuMemcpyHtoDAsync, address(target.tiles), tiles, bytes, stream);
  else
    copy(target.tiles, tiles, bytes);
  copy(target.exponents, source.strip_exponents(unit * source.strips), source.strips * kStripRows);
  if (from.scaled) copy(target.mantissas, source.mantissas + unit, sizeof(float));
}

}  // namespace octavo::cuda
