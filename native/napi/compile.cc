#include "generated/read_operation.h"
#include "native/napi/exports.h"
#include "native/program/attention.h"

namespace octavo::napi {
namespace {

// What the program as a whole takes from an operation.
template <typename Op>
void note(const Op& op, Program& program) {
  if constexpr (requires { op.paging; }) {
    const int64_t context = int64_t{op.paging.page_table.width} * op.paging.page_size;
    program.capacity.longest = std::min<int64_t>(program.capacity.longest, context);
  }
  if constexpr (std::is_same_v<Op, BeginStep>) program.step = program.step.value_or(op.step);
  if constexpr (std::is_same_v<Op, Sample>) program.results = program.results.value_or(op.results);
  if constexpr (std::is_same_v<Op, MapGathered>) program.capacity.gathered_pages = op.pages.width;
  if constexpr (std::is_same_v<Op, IndexerTopK>) {
    const int64_t selected = int64_t{op.selection.width} * op.pool_size.value_or(1);
    if (!op.shards) program.long_context = std::min<int64_t>(INT_MAX, kLongContextTopKs * selected);
  }
  if constexpr (std::is_same_v<Op, MapRuns>) program.capacity.runs = op.runs.rows;
  if constexpr (std::is_same_v<Op, Kda>) program.snapshots = op.snapshots ? op.snapshots->rows : 0;
  program.looks_up |= std::is_same_v<Op, LookUpDrafts>;
}

struct Listing {
  std::vector<std::string> names;
  std::vector<Operation> operations;
};

std::vector<Program::Entry> prepare_all(Backend& backend, const Listing& listing) {
  const std::span<const Operation> all(listing.operations);
  std::vector<Program::Entry> entries;
  for (size_t i = 0; i < all.size(); i++) {
    const std::string& name = listing.names[i];
    naming_errors(name, [&] {
      entries.push_back({name, scope_of(all[i]), backend.prepare(all[i], all.subspan(i + 1)), backend.max_launch_rows(),
                         &backend.profiler()});
    });
  }
  return entries;
}

}  // namespace

Program compile(Backend& backend, const Resources& resources, const Napi::Value& operations) {
  Program program;
  Listing main, drafting;
  for (const Napi::Value& item : to_items(operations, "operations")) {
    const OperationReader in(Fields(item, "an operation"), resources, program.capacity);
    const std::string name = in.text("name");
    naming_errors(name, [&] {
      Listing& listing = in.has("drafting") && in.flag("drafting") ? drafting : main;
      listing.operations.push_back(read_operation(in));
      std::visit([&](const auto& op) { note(op, program); }, listing.operations.back());
      listing.names.push_back(name);
    });
  }
  const auto is_sample = [](const Operation& operation) { return std::holds_alternative<Sample>(operation); };
  program.sampler_at = std::ranges::find_if(main.operations, is_sample) - main.operations.begin();
  program.entries = prepare_all(backend, main);
  program.draft_entries = prepare_all(backend, drafting);
  backend.commit_scratch();
  return program;
}

}  // namespace octavo::napi
