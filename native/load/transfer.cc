#include "native/load/transfer.h"

#include <algorithm>
#include <stdexcept>

#include "kernels/fp8.h"
#include "kernels/int16_keys.h"
#include "kernels/quant/half.h"

namespace octavo {
namespace {

// Large enough to hide each piece's overhead, and small enough to stay in a last-level cache.
constexpr size_t kPieceBytes = 4 << 20;

bool is_plain(const Buffer& buffer) { return buffer.format == Format::kF32 || buffer.format == Format::kI32; }

// A copy of the whole tiles of an FP8 buffer that hold some rows.
struct Fp8Tiles {
  Fp8Tiles(Backend& backend, const Buffer& buffer, size_t first_row, size_t rows)
      : layout{buffer.width},
        skipped(first_row % Fp8Layout::kTileRows),
        place(buffer.as<uint8_t>() + layout.tile_at(first_row)),
        bytes(layout.bytes_for(skipped + rows)) {
    backend.download(bytes.data(), place, bytes.size());
  }

  Fp8Layout layout;
  size_t skipped;
  uint8_t* place;
  std::vector<uint8_t> bytes;
};

void require_size(const Matrix& matrix, size_t bytes) {
  const size_t wanted = matrix.file_row_bytes() * matrix.rows * matrix.groups;
  if (bytes == wanted) return;
  throw std::runtime_error("the matrix takes " + std::to_string(wanted) + " bytes, not " + std::to_string(bytes));
}

template <typename Fetch>
void fill_pieces(Backend& backend, const Matrix& matrix, std::span<const float> scales, Fetch fetch) {
  if (std::ssize(scales) != (matrix.scaled ? matrix.groups : 0))
    throw std::runtime_error("a scaled matrix takes a scale for each group, and any other takes none");
  const size_t rows = matrix.rows, total = rows * matrix.groups, row_bytes = matrix.file_row_bytes();
  const size_t fitting = kPieceBytes / row_bytes;
  const size_t within_group = std::max<size_t>(1, fitting / MatrixPiece::kPieceRows) * MatrixPiece::kPieceRows;
  for (size_t first = 0, count; first < total; first += count) {
    count =
        fitting >= rows ? std::min(fitting / rows * rows, total - first) : std::min(within_group, rows - first % rows);
    backend.fill(matrix, {first, count, fetch(first * row_bytes, count * row_bytes), scales});
  }
}

}  // namespace

void write_rows(Backend& backend, const Buffer& buffer, size_t first_row, size_t rows, const void* values) {
  if (is_plain(buffer)) return backend.upload(buffer.row<uint8_t>(first_row), values, rows * buffer.row_bytes);
  const float* floats = static_cast<const float*>(values);
  if (buffer.format == Format::kFp8) {
    Fp8Tiles tiles(backend, buffer, first_row, rows);
    for (size_t r = 0; r < rows; r++)
      pack_fp8(floats + r * buffer.width, tiles.layout, tiles.bytes.data(), tiles.skipped + r);
    return backend.upload(tiles.place, tiles.bytes.data(), tiles.bytes.size());
  }
  std::vector<uint8_t> packed(rows * buffer.row_bytes);
  if (buffer.format == Format::kF16) {
    std::transform(floats, floats + rows * buffer.width, reinterpret_cast<uint16_t*>(packed.data()), float_to_half);
  } else if (buffer.format == Format::kI16) {
    pack_int16_key(floats, rows * buffer.width, reinterpret_cast<int16_t*>(packed.data()));
  } else {
    for (size_t r = 0; r < rows; r++) {
      backend.pack_operand(floats + r * buffer.width, buffer.width, &packed[r * buffer.row_bytes]);
    }
  }
  backend.upload(buffer.row<uint8_t>(first_row), packed.data(), packed.size());
}

void read_rows(Backend& backend, const Buffer& buffer, size_t first_row, size_t rows, void* values) {
  if (is_plain(buffer)) return backend.download(values, buffer.row<uint8_t>(first_row), rows * buffer.row_bytes);
  float* floats = static_cast<float*>(values);
  if (buffer.format == Format::kFp8) {
    const Fp8Tiles tiles(backend, buffer, first_row, rows);
    for (size_t r = 0; r < rows; r++)
      unpack_fp8(tiles.bytes.data(), tiles.layout, tiles.skipped + r, floats + r * buffer.width);
    return;
  }
  std::vector<uint8_t> packed(rows * buffer.row_bytes);
  backend.download(packed.data(), buffer.row<uint8_t>(first_row), packed.size());
  if (buffer.format == Format::kF16) {
    const uint16_t* halves = reinterpret_cast<const uint16_t*>(packed.data());
    std::transform(halves, halves + rows * buffer.width, floats, half_to_float);
  } else if (buffer.format == Format::kI16) {
    unpack_int16_key(reinterpret_cast<const int16_t*>(packed.data()), rows * buffer.width, floats);
  } else {
    for (size_t r = 0; r < rows; r++) {
      backend.unpack_operand(&packed[r * buffer.row_bytes], buffer.width, floats + r * buffer.width);
    }
  }
}

void load_matrix(Backend& backend, const Matrix& matrix, SpanReader& source, std::span<const float> scales,
                 std::vector<uint8_t>& staging) {
  require_size(matrix, source.total_bytes());
  fill_pieces(backend, matrix, scales, [&](size_t, size_t bytes) {
    if (staging.size() < bytes) staging.resize(bytes);
    source.read(staging.data(), bytes);
    return staging.data();
  });
}

void load_matrix(Backend& backend, const Matrix& matrix, std::span<const uint8_t> blocks,
                 std::span<const float> scales) {
  require_size(matrix, blocks.size());
  fill_pieces(backend, matrix, scales, [&](size_t offset, size_t) { return blocks.data() + offset; });
}

}  // namespace octavo
