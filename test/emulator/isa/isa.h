// The instruction set. Each family's decoder says whether the instruction is one of its own.
#pragma once

#include "decode/instruction.h"

namespace emulator {

// Throws Unsupported if no family knows the instruction.
void decode_instruction(Instruction& in);
bool may_suspend(Text name);

bool decode_integer(Instruction& in);
bool decode_bits(Instruction& in);
bool decode_float(Instruction& in);
bool decode_half(Instruction& in);
bool decode_compare(Instruction& in);
bool decode_convert(Instruction& in);
bool decode_move(Instruction& in);
bool decode_load_store(Instruction& in);
bool decode_async_copy(Instruction& in);
bool decode_atomic(Instruction& in);
bool decode_collective(Instruction& in);
bool decode_control(Instruction& in);
bool decode_mma(Instruction& in);
bool decode_matrix_move(Instruction& in);

// Pieces that several families are made of.
Handler copy_handler(bool wide);
Operand emit_negation(Instruction& in, Operand predicate);
Operand emit_offset(Instruction& in, Operand wide, u64 offset);
void emit_widening(Instruction& in, Operand wide, Operand word, bool is_signed);
// The value of type `field` at `position` in a word, extended to 32 bits.
void emit_field(Instruction& in, Operand to, Operand word, u32 position, Type field);
// Joins values of `bits` bits, the first lowest, into one word.
Operand emit_packing(Instruction& in, const Operand* values, u32 count, u32 bits);
void emit_saturation(Instruction& in, Operand f32);
Operand emit_flush(Instruction& in, Operand f32);
// Half `which` of a word of f16 or bf16 values, as an f32.
Operand emit_half_to_float(Instruction& in, Operand word, u32 which, Type type);
// Counts a read that may be part of a spin, so that a loop with no nanosleep still lets other warps run.
void emit_poll(Instruction& in);

// The modifiers rn, rz, rm and rp, in that order.
enum Rounding : int { kNearest, kTowardZero, kDown, kUp };
inline Rounding take_rounding(Instruction& in) { return Rounding(std::max(0, in.take_one_of("rn rz rm rp"))); }
// Sets the host's rounding for the operations that follow.
void emit_rounding(Instruction& in, Rounding rounding);

const Op* run_unknown(Warp& warp, const Op* op);           // index in Kernel::unknown
const Op* run_failed_assertion(Warp& warp, const Op* op);  // local address of the pointer to its text
const Op* run_printf(Warp& warp, const Op* op);            // local addresses of the format and argument pointers

}  // namespace emulator
