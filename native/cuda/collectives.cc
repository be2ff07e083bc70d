#include "native/cuda/collectives.h"

#include <unistd.h>

#include <algorithm>
#include <stdexcept>

#include "native/cuda/collectives/nccl_probe.h"
#include "native/cuda/collectives/probe.h"
#include "native/cuda/collectives/trial.h"

namespace octavo::cuda {
namespace {

// A tuned route for decoding holds up to this many rows, which is about as far as it was timed.
constexpr int kMaxTunedRows = 8;

Topology find_topology(Device& device) {
  ProcessGroup& tp_group = device.tp_group();
  const std::vector<double> ordinals = tp_group.exchange(device.ordinal());
  const auto are_alike = [](const std::vector<double>& all) { return std::ranges::min(all) == std::ranges::max(all); };
  const bool one_context = are_alike(tp_group.exchange(getpid())) && are_alike(ordinals);
  const bool shared = std::ranges::any_of(ordinals, [&](double its) { return std::ranges::count(ordinals, its) > 1; });
  const int multiprocessors = device.target().multiprocessors;
  return {
      .ordinals = {ordinals.begin(), ordinals.end()},
      .multiprocessors = one_context ? multiprocessors / tp_group.size() : multiprocessors,
      .shares_gpus = shared && !one_context,
      .one_context = one_context,
  };
}

}  // namespace

Collectives::Collectives(Device& device) : device_(device), topology_(find_topology(device)) {
  ProcessGroup& tp_group = device.tp_group();
  if (tp_group.size() == 1) {
    exchange_ = std::make_unique<Exchange>(device, topology_, nullptr, nullptr);
    return;
  }
  check(tp_group_header_.emplace(&tp_group.abort_word(), ProcessGroup::kHeaderBytes).result(),
        "pinning the ranks' shared memory");

  choose_transport();
  exchange_->set_timeout(tp_group.timeout());
  std::string choice = through_host_ ? "all-reduce through host memory, " : "all-reduce through peer memory, ";
  if (exchange_->pulls()) choice += "read by the receivers, ";
  if (device.options().all_reduce == AllReduce::kRing) choice += "a ring on the copy engines, but in graphs ";
  choice += describe_algorithms() + nccl_outcome_.choice + choose_overlap();
  // A kernel that started early would hold the multiprocessors that another rank's needs.
  if (topology_.shares_gpus || topology_.one_context) device.steps().forbid_dependent_launch();
  if (topology_.shares_gpus) {
    device.steps().disable_graphs();
    choice += ", ordered by the host and without graphs since ranks share a GPU";
  }
  if (!peer_warning_.empty() || !nccl_outcome_.warning.empty()) choice += ".";
  for (const std::string& warning : {peer_warning_, nccl_outcome_.warning}) {
    if (!warning.empty()) choice += " " + warning;
  }
  device.add_to_description(choice);
  device.after_each_run([this] {
    if (nccl_) nccl_->poll();
    require_nccl_ok();
    require_no_timeout();
  });
}

void Collectives::all_reduce_rms_norm(const AllReduceParams& params, int rows) {
  const Tuning& tuning = device_.tuning();
  const bool is_long = rows > kMaxDecodingRows ||
                       (device_.options().all_reduce == AllReduce::kRing && !device_.context().is_capturing());
  const std::optional<AllReduce> tuned = is_long                 ? tuning.prefill_route
                                         : rows <= kMaxTunedRows ? tuning.decode_route
                                                                 : std::nullopt;
  if (tuned && exchange_->has(*tuned)) return exchange_->all_reduce_rms_norm(params, rows, tuned);
  if (!nccl_ || static_cast<size_t>(rows) * params.width < nccl_values_)
    return exchange_->all_reduce_rms_norm(params, rows);
  nccl_->all_reduce_rms_norm(params, rows);
  require_nccl_ok();
}

void Collectives::choose_transport() {
  const AllReduce wanted = device_.options().all_reduce;
  const int ranks = device_.tp_group().size();
  if (wanted == AllReduce::kTwoLevel && group_size(ranks) == ranks)
    throw std::runtime_error("--all-reduce two-level needs an even number of ranks, and at least 4");
  if (wanted == AllReduce::kRing && topology_.shares_gpus)
    throw std::runtime_error("--all-reduce ring needs a GPU for each rank");
  if (wanted != AllReduce::kHost) {
    const std::optional<Diagnosis> diagnosis = try_peer_memory();
    if (!diagnosis) return;
    peer_warning_ = "Peer memory cannot be used: " + diagnosis->reason + ". " + diagnosis->remedy;
    if (wanted == AllReduce::kPeer) throw std::runtime_error("--all-reduce peer fails. " + peer_warning_);
    if (wanted == AllReduce::kRing) throw std::runtime_error("--all-reduce ring fails. " + peer_warning_);
    nccl_.reset();
    exchange_.reset();
  }
  through_host_ = true;
  std::optional<Diagnosis> diagnosis = try_buffers(open_host_recv_buffers(device_.tp_group()));
  if (!diagnosis) diagnosis = tune();
  if (!diagnosis) return;
  throw std::runtime_error("the GPUs cannot exchange data through host memory: " + diagnosis->reason + ". " +
                           peer_warning_);
}

// Everything here runs under the probe's short deadline.
std::optional<Diagnosis> Collectives::tune() {
  choose_algorithms();
  if (auto diagnosis = test_under_load(device_, topology_, *exchange_)) return diagnosis;
  nccl_outcome_ = choose_nccl();
  return agree_on_timeout(device_, topology_, *exchange_);
}

std::optional<double> Collectives::switch_if_faster(std::unique_ptr<RecvBuffers> recv_buffers, bool pull) {
  if (agree(device_.tp_group(), topology_.ordinals, recv_buffers->fault())) return std::nullopt;
  std::unique_ptr<Exchange> other = exchange_over(std::move(recv_buffers), pull);
  const std::optional<double> lead = measure_speedup(device_, *other, *exchange_);
  if (!lead || test_exchange(device_, topology_, *other)) return std::nullopt;
  exchange_ = std::move(other);
  return lead;
}

std::string Collectives::prefer_host_if_faster() {
  const std::optional<double> lead = switch_if_faster(open_host_recv_buffers(device_.tp_group()), false);
  through_host_ = lead.has_value();
  if (!lead) return "";
  return "Peer memory works, but took " + std::to_string(static_cast<int>(*lead)) +
         " times as long. Check for ACS redirect on PCIe switch and root ports, a small BAR1 (turn resizable BAR on), "
         "and link power saving (boot with pcie_aspm=off).";
}

std::unique_ptr<Exchange> Collectives::exchange_over(std::unique_ptr<RecvBuffers> recv_buffers, bool pull) {
  return std::make_unique<Exchange>(device_, topology_, std::move(recv_buffers), tp_group_header_->on_device(), pull);
}

std::optional<Diagnosis> Collectives::try_buffers(std::unique_ptr<RecvBuffers> recv_buffers, bool pull) {
  if (auto diagnosis = agree(device_.tp_group(), topology_.ordinals, recv_buffers->fault())) return diagnosis;
  std::unique_ptr<Exchange> exchange = exchange_over(std::move(recv_buffers), pull);
  if (auto diagnosis = test_exchange(device_, topology_, *exchange)) return diagnosis;
  exchange_ = std::move(exchange);
  return std::nullopt;
}

std::optional<Diagnosis> Collectives::try_peer_memory() {
  try {
    const GpuOptions& options = device_.options();
    if (auto diagnosis = try_buffers(open_peer_recv_buffers(device_, topology_.ordinals, topology_.one_context),
                                     options.pull.value_or(false)))
      return diagnosis;
    const bool by_timing = options.all_reduce == AllReduce::kAuto || options.all_reduce == AllReduce::kPeer;
    // On some PCIe switches, stores to several peers at once fall to a tenth of the link's speed. Loads may stay fast.
    if (by_timing && !options.pull && !topology_.shares_gpus && !topology_.one_context)
      switch_if_faster(open_peer_recv_buffers(device_, topology_.ordinals, false), true);
    const bool needs_peers = options.all_reduce == AllReduce::kPeer || options.all_reduce == AllReduce::kRing;
    if (!needs_peers && !options.pull.value_or(false) && !topology_.shares_gpus)
      peer_warning_ = prefer_host_if_faster();
    return tune();
  } catch (const std::runtime_error& error) {
    // A write that faults takes the whole context with it, and then there is nothing to fall back on.
    if (driver().cuStreamSynchronize(device_.context().stream()) == CUDA_SUCCESS) throw;
    throw std::runtime_error(std::string("the test of peer memory made GPU ") + std::to_string(device_.ordinal()) +
                             " fail (" + error.what() + "): start again with --all-reduce host");
  }
}

void Collectives::choose_algorithms() {
  const AllReduce wanted = device_.options().all_reduce;
  const int ranks = device_.tp_group().size();
  if (wanted == AllReduce::kOneShot || wanted == AllReduce::kTwoShot) {
    exchange_->one_shot_up_to(wanted == AllReduce::kOneShot ? Exchange::kAlways : 0);
  } else if (wanted == AllReduce::kTwoLevel) {
    exchange_->one_shot_up_to(0);
    exchange_->two_level_from(0);
  } else if (ranks == 2 || topology_.shares_gpus) {
    // Between two ranks one-shot sends no more bytes, and when the host orders the stages it saves a barrier.
    exchange_->one_shot_up_to(kOneShotSlots / ranks);
  } else {
    if (exchange_->has_two_groups()) exchange_->two_level_from(time_two_level_limit(device_, *exchange_));
    exchange_->one_shot_up_to(time_one_shot_limit(device_, *exchange_));
  }
}

std::string Collectives::describe_algorithms() const {
  const int one_shot = exchange_->one_shot_spans(), two_level = exchange_->two_level_spans();
  const auto size = [](int spans) { return std::to_string(spans * kPacketBytes / 1024) + " KiB"; };
  if (one_shot == Exchange::kAlways) return "push at every size";
  const std::string next = two_level <= one_shot ? "two-level" : "two-shot";
  const bool changes = two_level > one_shot && two_level != Exchange::kNever;
  const std::string last = changes ? ", but two-level from " + size(two_level) : "";
  if (one_shot > 0) return "push up to " + size(one_shot) + " and " + next + " above" + last;
  return next + (changes ? last : " at every size");
}

Collectives::NcclOutcome Collectives::choose_nccl() {
  const GpuOptions& options = device_.options();
  const bool forced = options.all_reduce == AllReduce::kNccl;
  if (!forced && options.all_reduce != AllReduce::kAuto) return {};
  if (!options.nccl_library || topology_.shares_gpus || topology_.one_context) {
    if (!forced) return {};
    throw std::runtime_error(std::string("--all-reduce nccl fails: ") +
                             (options.nccl_library ? "NCCL needs a GPU for each rank" : "OCTAVO_NCCL is off"));
  }

  nccl_ = std::make_unique<Nccl>(device_, *options.nccl_library);
  const std::string name = nccl_->name();
  const bool installed =
      *options.nccl_library != Nccl::kSoname || std::ranges::max(device_.tp_group().exchange(nccl_->was_found()));
  std::string failure = try_nccl();
  if (forced) {
    if (!failure.empty()) throw std::runtime_error("--all-reduce nccl fails. " + name + " cannot be used: " + failure);
    return {", but sums by " + name + " at every size", ""};
  }
  std::optional<size_t> lead;
  if (failure.empty()) {
    lead = measure_nccl_threshold(device_, *nccl_, *exchange_);
    failure = nccl_->agree_on_failure();
  }
  if (failure.empty() && lead) {
    nccl_values_ = *lead;
    nccl_->set_timeout(device_.tp_group().timeout());
    return {", and " + name + " from " + std::to_string(*lead * kPacketBytes / kSpanColumns / 1024) + " KiB", ""};
  }
  nccl_.reset();
  if (failure.empty()) return {", which " + name + " does not beat", ""};
  return {"", installed ? name + " cannot be used: " + failure + "." : ""};
}

// Gives the reason if NCCL must not be used.
std::string Collectives::try_nccl() {
  // Someone who asks for it would rather wait for a slow start than go without.
  const bool forced = device_.options().all_reduce == AllReduce::kNccl;
  nccl_->set_timeout(forced ? device_.tp_group().timeout() / 2 : trial::deadline(device_.tp_group()));
  if (std::string failure = nccl_->agree_on_failure(); !failure.empty()) return failure;
  nccl_->connect(!through_host_);
  if (std::string failure = nccl_->agree_on_failure(); !failure.empty()) return failure;
  return test_nccl(device_, *nccl_);
}

std::string Collectives::choose_overlap() {
  const std::optional<int> rows = device_.tuning().overlap_rows;
  if (!rows || topology_.shares_gpus) return "";
  if (!exchange_->has_room_for_overlap()) return ", with too few multiprocessors to overlap it with compute";
  device_.steps().allow_overlap();
  return ", overlapped with compute from " + std::to_string(*rows) + " rows";
}

void Collectives::require_nccl_ok() const {
  if (nccl_ && !nccl_->failure().empty()) throw std::runtime_error(nccl_->name() + ": " + nccl_->failure());
}

void Collectives::require_no_timeout() const {
  const std::optional<int> peer = exchange_->timed_out_peer();
  if (!peer) return;
  const auto name = [&](int rank) {
    return "rank " + std::to_string(rank) + " (GPU " + std::to_string(topology_.ordinals[rank]) + ")";
  };
  throw std::runtime_error(name(device_.tp_group().rank()) + " heard nothing from " + name(*peer) + " for " +
                           std::to_string(device_.tp_group().timeout().count()) + " ms");
}

}  // namespace octavo::cuda
