#include <stdexcept>

#include "native/program/backend.h"

namespace octavo {
namespace {

void launch_all(const std::vector<Program::Entry>& entries, const Extent& extent) {
  for (const Program::Entry& entry : entries) {
    if ((entry.over_outputs ? extent.outputs : extent.rows) == 0) continue;
    try {
      entry.kernel(extent);
    } catch (const std::exception& error) {
      throw std::runtime_error(entry.name + ": " + error.what());
    }
  }
}

}  // namespace

void Program::launch(const Extent& extent) const {
  launch_all(entries, extent);
  for (int pass = 0; pass < extent.draft_passes; pass++) {
    launch_all(draft_entries, {extent.drafts, extent.drafts, extent.longest});
  }
}

}  // namespace octavo
