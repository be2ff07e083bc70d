// Moving values between the host's plain layouts and a back end's own.
#pragma once

#include "native/load/span_reader.h"
#include "native/program/backend.h"

namespace octavo {

// Values are int32 for an i32 buffer, and float32 for every other format.
void write_rows(Backend& backend, const Buffer& buffer, size_t first_row, size_t rows, const void* values);
void read_rows(Backend& backend, const Buffer& buffer, size_t first_row, size_t rows, void* values);

// Both take the matrix's rows in GGUF's layout. `staging` is kept by the caller, so that its pages are mapped once.
void load_matrix(Backend& backend, const Matrix& matrix, SpanReader& source, std::span<const float> scales,
                 std::vector<uint8_t>& staging);
void load_matrix(Backend& backend, const Matrix& matrix, std::span<const uint8_t> blocks,
                 std::span<const float> scales);

}  // namespace octavo
