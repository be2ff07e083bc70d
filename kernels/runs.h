// A step's runs, for both back ends: how far each sequence's recurrent state moves. src/addon/schema/step.ts has the
// terms.
#pragma once

#include <algorithm>
#include <climits>

#include "kernels/paging.h"

namespace octavo {

// `map_runs`.
struct RunMap {
  const StepHeader* step;
  const Row* rows;
  Run* runs;
  int32_t* committed;

  constexpr void map(int index) const {
    Run run{};
    run.first_row = INT_MAX / 2;
    if (index < step->run_count) {
      const StepRun given = step_part<StepRun>(step, step->runs_at)[index];
      const auto [token, position, sequence, slot] = rows[given.first_row];
      int count = given.row_count;
      while (count > 0 && rows[given.first_row + count - 1].position < 0) count--;
      const int from = given.source == kPendingState ? committed[sequence] : position;
      const int commit = std::max(from, position + std::min(given.committed_rows, count));
      if (count > 0) committed[sequence] = commit;
      run = {given.first_row,   count, sequence, position, from, commit, given.source, given.snapshot_count,
             given.snapshots_at};
    }
    runs[index] = run;
  }
};

// What is left of a run once the rows before `first_row` have been run, up to `end_row`. It may have no rows.
constexpr Run slice_of(Run run, int first_row, int end_row) {
  if (const int done = first_row - run.first_row; done > 0) {
    run.first_row += done, run.row_count -= done, run.position += done;
    run.from = std::max(run.from, std::min(run.commit, run.position));
    run.source = kPendingState;
  }
  run.row_count = std::min(run.row_count, end_row - run.first_row);
  run.commit = std::max(run.from, std::min(run.commit, run.position + run.row_count));
  return run;
}

constexpr int kSnapshotGrain = 16;

// The slot that gets the state before `position`, or -1.
constexpr int snapshot_at(const StepHeader* step, const Run& run, int position) {
  if (position % kSnapshotGrain != 0 || position <= run.from || position > run.commit) return -1;
  const StepSnapshot* wanted = step_part<StepSnapshot>(step, run.snapshots_at);
  for (int i = 0; i < run.snapshot_count; i++) {
    if (wanted[i].position == position) return wanted[i].slot;
  }
  return -1;
}

}  // namespace octavo
