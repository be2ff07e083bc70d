#pragma once

#include "native/program/backend.h"

namespace octavo {

// Throws unless the program's buffers hold `extent`.
void check_extent(const Program& program, const Extent& extent);

// Throws unless the program has begin_step and sample.
void check_runs_steps(const Program& program);

// Throws unless the step's header describes arrays that lie within it and fit the program's buffers.
void check_step(const Program& program, std::span<const int32_t> step);

}  // namespace octavo
