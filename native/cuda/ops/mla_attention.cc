#include "native/cuda/ops/mla_launcher.h"

namespace octavo::cuda {

RowKernel<MlaAttention> prepare(Device& device, const MlaAttention& op) {
  return [launcher = MlaLauncher(device, op, op.heads, op.output.rows)](const MlaAttention& op, const Extent& extent) {
    MlaParams params = launcher.base();
    params.rows = op.paging.rows.as<Row>();
    params.table = page_table_of(op.paging);
    params.cos_sin = op.cos_sin.as<float>();
    params.q_absorbed = op.q_absorbed.as<float>();
    params.q_rope = op.q_rope.as<float>();
    params.selection = op.selection ? op.selection->as<int32_t>() : nullptr;
    params.output = op.output.as<uint8_t>();
    params.row_count = extent.rows;
    launcher(params, is_prefill(extent), extent.longest);
  };
}

}  // namespace octavo::cuda
