// Puts weights into panels, and reads single rows back out of them.
#include "generated/cpu_ops.h"
#include "kernels/quant/dequantize.h"
#include "native/cpu/ops/matmul_plan.h"

namespace octavo::cpu {

size_t Device::matrix_bytes(const Matrix& matrix) const {
  return matrix.groups *
         (PanelLayout(isa_, matrix.type, matrix.cols).bytes(matrix.rows) + matrix.scaled * sizeof(float));
}

void Device::fill(const Matrix& matrix, const MatrixPiece& piece) {
  if (piece.rows == 0) return;
  const PackedMatrix packed(*this, matrix, ActivationFormat::of(*this));
  if (piece.first_row == 0) std::ranges::copy(piece.scales, packed.scales());
  const PanelLayout& layout = packed.layout();
  const int first_group = piece.first_row / matrix.rows, first_row = piece.first_row % matrix.rows;
  const Slices panels{static_cast<int>(std::min<size_t>(piece.rows, matrix.rows)), layout.rows()};
  pool_.run(piece.rows / panels.total * panels.count(), [&](int task, int) {
    const size_t group = task / panels.count();
    const Range rows = panels[task % panels.count()];
    layout.pack(piece.blocks + (group * matrix.rows + rows.first) * layout.row_bytes(), rows.size(),
                packed.panels(first_group + group, first_row + rows.first));
  });
}

Kernel prepare(Device& device, const Embed& op) {
  const PackedMatrix table(device, op.table, ActivationFormat::of(device));
  device.reserve_scratch(device.pool().size() * table.layout().row_bytes());
  return [&device, op, table](const Extent& extent) {
    device.pool().run(extent.rows, [&](int index, int thread) {
      const Row& row = *op.rows.row<Row>(index);
      float* output = op.output.row<float>(index);
      const int64_t entry = int64_t{row.token} - op.first_token;
      if (row.position < 0 || entry < 0 || entry >= table.rows()) {
        std::fill_n(output, table.cols(), 0.0f);
        return;
      }
      uint8_t* blocks = device.scratch() + thread * table.layout().row_bytes();
      table.layout().unpack_row(table.panels(0, 0), entry, blocks);
      dequantize(op.table.type, blocks, table.cols(), output);
      for (int col = 0; table.scales() && col < table.cols(); col++) output[col] *= *table.scales();
    });
  };
}

}  // namespace octavo::cpu
