#include "generated/cuda_ops.h"
#include "kernels/cuda/drafts/params.h"
#include "native/program/draft_problem.h"

namespace octavo::cuda {
namespace {

template <typename Params>
Kernel in_one_block(Context& context, const char* name, const Params& params) {
  return [&context, function = context.function(name), params](const Extent&) {
    context.launch(function, 1, kDraftThreads, 0, params);
  };
}

}  // namespace

Kernel prepare(Device& device, const AcceptDrafts& op) {
  return in_one_block(device.context(), "accept_drafts", drafter_of(op));
}

Kernel prepare(Device& device, const NextDraft& op) {
  const NextDraftParams params{drafter_of(op), op.sampled.as<OutputResult>()};
  return in_one_block(device.context(), "next_draft", params);
}

Kernel prepare(Device& device, const LookUpDrafts& op) {
  return [&context = device.context(), function = device.context().function("look_up_drafts"), lookup = problem_of(op)](
             const Extent& extent) { context.launch(function, extent.outputs, kLookupThreads, 0, lookup); };
}

Kernel prepare(Device& device, const MtpConcat& op) {
  return [&context = device.context(), function = device.context().function("mtp_concat"), params = problem_of(op)](
             const Extent& extent) { context.launch(function, extent.rows, kDraftThreads, 0, params); };
}

}  // namespace octavo::cuda
