// A step as the scheduler writes it and the kernels read it, and the results that come back.
// Both are runs of 32-bit words; every `_at` is an offset in words. src/channel writes and reads the same layout.
#pragma once

#include <cstdint>

namespace octavo {

// The step starts with this header.
struct StepHeader {
  int32_t words;         // size of the whole step
  int32_t result_words;  // size of its results
  int32_t longest;       // no row's position reaches this, nor any draft's
  int32_t row_count;
  int32_t rows_at;  // StepRow[row_count]; a sequence's rows are adjacent, with consecutive positions
  int32_t output_count;
  int32_t outputs_at;  // StepOutput[output_count]; may be none, as in the middle of a long prompt
  int32_t page_count;
  int32_t pages_at;  // StepPage[page_count]
  int32_t draft_count;
  int32_t drafts_at;     // StepDraft[draft_count]
  int32_t draft_passes;  // how many tokens each gets; 0 if there are none
  int32_t drafted_at;    // in the results: int32_t[draft_passes][draft_count]
};

// Stands for the token that an earlier step last sampled for the row's sequence, which the host may not have seen yet.
constexpr int32_t kLastSampled = -1;
// kCarried - i stands for token i of the sequence's Carried. The row's position is then only the most that it can be.
// Where there is no such token, the row becomes padding, and its output is to be ignored.
constexpr int32_t kCarried = -2;

struct StepRow {
  int32_t token;
  int32_t position;
  int32_t sequence;  // a row of the page table
  int32_t next;      // the token that follows, for the draft block; unused where the step draws it
};

// page_table[sequence][index] = page. The table stays on the device, so a step carries only its changes.
struct StepPage {
  int32_t sequence;
  int32_t index;
  int32_t page;
};

// A decoding step of up to this many rows is one graph on a GPU, and takes no more launches than one row does.
constexpr int kMostDecodingRows = 256;

constexpr int32_t kSample = -1;
constexpr int32_t kNoMask = -1;

// A row whose next-token distribution is wanted. Several outputs may name one row.
struct StepOutput {
  int32_t row;
  int32_t target;         // kSample, or a token to score: then only the probe and top fields below apply
  int32_t prompt_length;  // presence and frequency count positions from here on, repetition all
  uint32_t seed_low;      // the draw depends on the seed, the row's position and the logits, and on nothing else
  uint32_t seed_high;
  float temperature;  // 0 is greedy, with ties to the lowest id
  float top_p;        // 1 is off
  float min_p;        // 0 is off
  int32_t top_k;      // 0 is off
  float presence_penalty;
  float frequency_penalty;
  float repetition_penalty;  // 1 is off
  int32_t mask_at;           // kNoMask, or one bit a token (id & 31 of word id >> 5), set where the token is allowed
  int32_t edit_count;
  int32_t edits_at;  // TokenValue[edit_count] with distinct tokens, added to the logits; -infinity bans
  int32_t ban_count;
  int32_t bans_at;  // Ban[ban_count], and then their phrases
  int32_t probe_count;
  int32_t probes_at;  // int32_t[probe_count]: tokens to report whatever their rank
  int32_t top_count;  // how many of the best tokens to report, ties to the lowest id; at most the vocabulary
  int32_t report_at;  // in the results: TokenValue[top_count] in any order, then TokenValue[probe_count]
};

// Bans a token at the positions below `until`, where the output so far ends with the phrase. The device judges this,
// so that the host can plan a draw before it knows the draw's position or the tokens before it.
struct Ban {
  int32_t token;
  int32_t until;
  int32_t phrase_length;
  int32_t phrase_at;  // in words, from the first Ban
};

// Asks the draft block or the lookup what follows a sequence's last accepted draw. The sequence needs pages for
// `draft_passes` positions past its last row.
struct StepDraft {
  int32_t first_output;  // the sequence's first draw
  int32_t masked;        // whether the accepted output's mask holds for the drafts too
};

constexpr int32_t kMostDrafts = 16;

// What the results hold in place of drafts where the lookup's best match, of this length, is too short.
constexpr int32_t no_match(int length) { return -1 - length; }

// A row as begin_step lays it out for the other operations.
struct Row {
  int32_t token;
  int32_t position;  // -1 marks padding: a row past the step's last, or one for a draft that was not found
  int32_t sequence;
  int32_t slot;  // page * page size + offset: this token's row in every cache
};

// What a step that drafts leaves on the device for a sequence's next rows, so that the host need not wait to learn it.
struct Carried {
  int32_t position;  // of the first token
  int32_t count;
  int32_t tokens[1 + kMostDrafts];  // the last accepted row's draw, then the new drafts

  constexpr void start(const Row& last_accepted, int32_t drawn) {
    position = last_accepted.position + 1;
    count = 1;
    tokens[0] = drawn;
  }
};

struct TokenValue {
  int32_t token;
  float value;
};

enum class OutputStatus : int32_t { kOk = 0, kNotFinite = 1, kAllMasked = 2 };

// The results start with one of these for each output.
struct OutputResult {
  int32_t token;  // a valid id whatever the status, since the next step may already be queued
  float logprob;
  int32_t rank;  // 1 + the number of tokens with a larger value; 0 for a draw with no top or probe entries
  OutputStatus status;
};

// The results end with a word for each output: the checksum of its hidden state on this rank. Every other word has
// been exchanged, so only these can show that the ranks have drifted apart.
constexpr int32_t checksums_at(const StepHeader& header) { return header.result_words - header.output_count; }

// The checksum is the sum of these over the words of the row. For each index it is a bijection.
constexpr uint32_t checksum_term(uint32_t word, uint32_t index) {
  const uint32_t mixed = (word ^ (word >> 16) ^ index * 0x85ebca6bu) * 0x9e3779b1u;
  return mixed ^ (mixed >> 15);
}

}  // namespace octavo
