#include "isa/isa.h"

namespace emulator {

void decode_instruction(Instruction& in) {
  for (const auto decode : {decode_move, decode_load_store, decode_compare, decode_convert, decode_bits, decode_integer,
                            decode_float, decode_half, decode_mma, decode_matrix_move, decode_async_copy,
                            decode_collective, decode_atomic, decode_control})
    if (decode(in)) return;
  throw Unsupported{};
}

bool may_suspend(Text name) {
  for (const Text known :
       {"bar", "barrier", "shfl", "vote", "match", "redux", "mma", "ldmatrix", "stmatrix", "movmatrix", "nanosleep"})
    if (name == known) return true;
  return false;
}

}  // namespace emulator
