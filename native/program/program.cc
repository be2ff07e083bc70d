#include "native/program/backend.h"

namespace octavo {
namespace {

void launch_in_slices(const Program::Entry& entry, const Extent& extent) {
  if (entry.scope != Scope::kRows || extent.rows <= entry.max_rows) return entry.kernel(extent);
  Extent slice = extent;
  slice.outputs = 0;
  for (const int end = extent.first_row + extent.rows; slice.first_row < end; slice.first_row += entry.max_rows) {
    slice.rows = std::min(entry.max_rows, end - slice.first_row);
    entry.kernel(slice);
  }
}

}  // namespace

void Program::Entry::launch(Extent extent) const {
  if (scope == Scope::kOutputs) extent.rows = extent.outputs;
  if (extent.rows == 0) return;
  naming_errors(name, [&] {
    if (profiler->is_on) profiler->begin(name);
    launch_in_slices(*this, extent);
    if (profiler->is_on) profiler->end();
  });
}

std::span<const Program::Entry> Program::entries_of(Part part) const {
  const std::span all(entries);
  if (part == Part::kDraftPass) return draft_entries;
  return part == Part::kWhole ? all : part == Part::kForward ? all.first(sampler_at) : all.subspan(sampler_at);
}

void Program::launch(const Extent& extent, Part part) const {
  for (const Entry& entry : entries_of(part)) entry.launch(extent);
  if (part != Part::kForward) launch_draft_passes(extent);
}

void Program::launch_draft_passes(const Extent& extent) const {
  for (int pass = 0; pass < extent.draft_passes; pass++) {
    for (const Entry& entry : draft_entries) entry.launch({extent.drafts, extent.drafts, extent.longest});
  }
}

}  // namespace octavo
