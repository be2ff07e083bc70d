#include <cmath>

#include "native/cpu/ops/attention_plan.h"

namespace octavo::cpu {
namespace {

constexpr int kRowsPerTask = 16;

void require_below(const char* what, int value, int limit) {
  if (value >= 0 && value < limit) return;
  throw std::runtime_error("the step names " + std::string(what) + " " + std::to_string(value) + ", outside 0 to " +
                           std::to_string(limit - 1));
}

void lay_out_rows(const BeginStep& op, int launched_rows) {
  const auto* step = op.step.as<const StepHeader>();
  const PageTable table = page_table_of(op.paging);
  const int sequences = op.paging.page_table.rows, shards = key_shard_of(op.shards).count;
  for (const StepPage& change : std::span(step_part<StepPage>(step, step->pages_at), step->page_count)) {
    require_below("sequence", change.sequence, sequences);
    require_below("page index", change.index, table.width / shards);
    require_below("page", change.page, op.token_cache.rows / op.paging.page_size / shards);
    if (op.shards) page_table_of(*op.shards).of(change.sequence)[change.index] = change.page;
    for (int i = 0; i < shards; i++) table.of(change.sequence)[change.index * shards + i] = change.page * shards + i;
  }
  Row* rows = op.paging.rows.as<Row>();
  std::fill_n(rows, launched_rows, padding_row());
  for (int index = 0; index < std::min(step->row_count, launched_rows); index++) {
    const StepRow& given = step_part<StepRow>(step, step->rows_at)[index];
    require_below("sequence", given.sequence, sequences);
    const auto [token, position, sequence, next] = earlier_samples_of(op).resolve(given);
    if (given.token <= kCarried && position < 0) {
      rows[index] = padding_row(sequence);
      continue;
    }
    require_below("position", position, context_of(op.paging));
    rows[index] = {token, position, sequence, table.slot(sequence, position)};
    op.token_cache.as<int32_t>()[rows[index].slot] = token;
  }
}

void fill_cos_sin(const BeginStep& op, int row) {
  const float position = std::max(op.paging.rows.as<Row>()[row].position, 0);
  float* cos_sin = op.cos_sin.row<float>(row);
  for (int pair = 0; pair < op.frequencies.width; pair++) {
    const float angle = position * op.frequencies.as<float>()[pair];
    cos_sin[2 * pair] = std::cos(angle);
    cos_sin[2 * pair + 1] = std::sin(angle);
  }
}

}  // namespace

Kernel prepare(Device& device, const BeginStep& op) {
  return [&device, op](const Extent& extent) {
    lay_out_rows(op, extent.rows);
    device.pool().for_each(extent.rows, kRowsPerTask, [&](int row, int) { fill_cos_sin(op, row); });
  };
}

}  // namespace octavo::cpu
