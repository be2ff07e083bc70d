#include <stdexcept>

#include "native/program/backend.h"

namespace octavo {

void Program::launch(const Extent& extent) const {
  for (const Entry& entry : entries) {
    if ((entry.over_outputs ? extent.outputs : extent.rows) == 0) continue;
    try {
      entry.kernel(extent);
    } catch (const std::exception& error) {
      throw std::runtime_error(entry.name + ": " + error.what());
    }
  }
}

}  // namespace octavo
