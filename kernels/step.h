// A step and its results. src/addon/schema/step.ts declares their structs and constants, and says what each field
// means.
#pragma once

#include "generated/step_layout.h"

namespace octavo {

// A decoding step of up to this many rows runs as graphs on a GPU, and takes no more launches than one row does.
constexpr int kMaxDecodingRows = 256;

// What the results hold in place of drafts where the lookup's best match, of this length, is too short.
constexpr int32_t no_match(int length) { return -1 - length; }

constexpr void start_carried(Carried& carried, const Row& last_accepted, int32_t sampled) {
  carried.position = last_accepted.position + 1;
  carried.count = 1;
  carried.tokens[0] = sampled;
}

// The results end with a word for each output: the checksum of its hidden state on this rank. Every other word has
// been exchanged, so only these can show that the ranks have drifted apart.
constexpr int32_t checksums_at(const StepHeader& header) { return header.result_words - header.output_count; }

// The checksum is the sum of these over the words of the row. Xorshifts and odd multipliers are invertible, so for each
// index it is a bijection. The constants are the usual ones for hashing, chosen only to mix well.
constexpr uint32_t checksum_term(uint32_t word, uint32_t index) {
  const uint32_t mixed = (word ^ (word >> 16) ^ index * 0x85ebca6bu) * 0x9e3779b1u;
  return mixed ^ (mixed >> 15);
}

}  // namespace octavo
