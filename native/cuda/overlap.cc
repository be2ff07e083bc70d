#include "native/cuda/overlap.h"

#include <algorithm>

#include "kernels/cuda/matmul/params.h"

namespace octavo::cuda {

using enum Scope;

Overlap::Overlap(Context& context) : context_(context) {
  for (Half* half : {&halves_[0], &halves_[1], &gather_}) {
    half->computed = context.create_event();
    half->exchanged = context.create_event();
  }
}

void Overlap::launch(const Program& program, const Extent& extent, Program::Part part) {
  halve(extent);
  const std::span entries = program.entries_of(part);
  const auto end = entries.end();
  for (auto entry = entries.begin(); entry != end;) {
    if (entry->scope == kGather) {
      await(gather_);
      gather_.extent = extent;
      launch_on_side_stream(*entry++, gather_);
      continue;
    }
    if (entry->scope == kStep || entry->scope == kOutputs) {
      for (Half& half : halves_) await(half);
      (entry++)->launch(extent);
      continue;
    }
    const auto next = std::find_if(entry, end, [](const Program::Entry& its) { return its.scope != kRows; });
    const bool reduces = next != end && next->scope == kAllReduce;
    for (Half& half : halves_) {
      await(half);
      std::for_each(entry, next, [&](const Program::Entry& its) { its.launch(half.extent); });
      if (reduces) launch_on_side_stream(*next, half);
    }
    entry = next + reduces;
  }
  for (Half& half : halves_) await(half);
  await(gather_);
  if (part != Program::Part::kForward) program.launch_draft_passes(extent);
}

void Overlap::halve(const Extent& extent) {
  // At the end of a tile of rows, so that the halves have no more tiles than the whole.
  const int middle = extent.rows / 2;
  const int first = extent.rows > kGemmTokens ? divide_up(middle, kGemmTokens) * kGemmTokens : middle;
  for (Half& half : halves_) {
    half.extent = extent;
    half.extent.outputs = 0;
  }
  halves_[0].extent.rows = halves_[1].extent.first_row = first;
  halves_[1].extent.rows -= first;
}

void Overlap::launch_on_side_stream(const Program::Entry& entry, Half& half) {
  OCTAVO_CUDA(cuEventRecord, half.computed, context_.stream());
  const Context::SideStreamGuard guard(context_);
  OCTAVO_CUDA(cuStreamWaitEvent, context_.stream(), half.computed, 0);
  entry.launch(half.extent);
  OCTAVO_CUDA(cuEventRecord, half.exchanged, context_.stream());
  half.exchanging = true;
}

void Overlap::await(Half& half) {
  if (half.exchanging) OCTAVO_CUDA(cuStreamWaitEvent, context_.stream(), half.exchanged, 0);
  half.exchanging = false;
}

}  // namespace octavo::cuda
