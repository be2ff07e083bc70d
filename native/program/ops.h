// The operations of a program. src/addon/ops.ts says what each computes, and gives every field's shape.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "kernels/head_groups.h"
#include "native/program/tensors.h"

namespace octavo {

struct Paging {
  Buffer rows, page_table;
  int page_size;
};

enum class Pairing { kAdjacent, kHalves };

struct BeginStep {
  Buffer step;
  Paging paging;
  Buffer last_sampled, token_cache, frequencies, rotation;
  std::optional<Buffer> carried;
};

struct Embed {
  Buffer rows;
  Matrix table;
  int first_token;
  Buffer output;
};

struct ReduceNorm {
  std::optional<Buffer> partial;
  Buffer residual;
  bool accumulate;
  Buffer weight;
  float epsilon;
  Buffer output;
  std::optional<Buffer> exact_output;
};

struct Project {
  static constexpr int kMaxParts = 4;
  struct Part {
    Matrix weight;
    Buffer output;
  };

  bool over_outputs, precise;
  Buffer input;
  std::vector<Part> parts;

  int rows(const Extent& extent) const { return over_outputs ? extent.outputs : extent.rows; }
};

struct ProjectHeads {
  Buffer input;
  Matrix weight;
  Buffer output;
};

struct StoreKeys {
  struct Query {
    Buffer input, weight, output;
  };
  struct Index {
    Buffer input, weight, bias;
    Pairing pairing;
    Buffer cache;
  };

  Buffer rows, rotation;
  float epsilon;
  Buffer input, weight, cache;
  std::optional<Query> query;
  std::optional<Index> index;
};

struct SelectKeys {
  Paging paging;
  Buffer rotation;
  Pairing pairing;
  Buffer queries, head_weights, cache, selection;
};

struct Attend {
  Paging paging;
  Buffer rotation, latent_queries, rotary_queries, cache;
  std::optional<Buffer> selection;
  float scale;
  Buffer output;

  int rotary() const { return rotation.width; }
  int latent() const { return cache.width - rotary(); }
  int heads() const { return rotary_queries.width / rotary(); }
};

struct StoreGrouped {
  struct Biases {
    Buffer query, key, value;
  };
  struct Norms {
    Buffer query, key;
    float epsilon;
  };

  Buffer rows, rotation;
  Pairing pairing;
  HeadGroups heads;
  Buffer queries, keys, values, output, cache;
  std::optional<Biases> biases;
  std::optional<Norms> norms;
};

struct AttendGrouped {
  Paging paging;
  HeadGroups heads;
  Buffer queries, cache;
  float scale;
  Buffer output;
};

struct Route {
  enum class Gate { kSigmoid, kSoftmax };

  Buffer rows, input, weight;
  std::optional<Buffer> bias;
  Gate gate;
  int groups, groups_used;
  bool normalize;
  float scale;
  Buffer experts, weights;
};

struct GatedUnits {
  Matrix gate, up, down;
};

struct FeedForward {
  struct Routed {
    GatedUnits units;
    std::vector<int32_t> first_unit;
    Buffer experts, weights;
  };

  Buffer input;
  std::optional<GatedUnits> dense;
  std::optional<Routed> routed;
  Buffer output;
};

struct PickOutputs {
  Buffer step, input, output;
  std::optional<Buffer> results;
};

enum class LogprobsMode { kRawLogprobs, kRawLogits, kProcessedLogprobs, kProcessedLogits };

struct Sample {
  Buffer step;
  Paging paging;
  Buffer token_cache, logits;
  std::vector<int32_t> first_token;
  LogprobsMode mode;
  Buffer last_sampled, results;
};

struct DraftState {
  Buffer step;
  Paging paging;
  Buffer token_cache, results, draw_rows, sources, carried;
};

struct AcceptDrafts {
  DraftState state;
};

struct NextDraft {
  DraftState state;
  Buffer drawn;
};

struct LookUpDrafts {
  Buffer step;
  Paging paging;
  Buffer token_cache, results, carried;
  int least_match, most_match;
};

struct JoinStates {
  Buffer rows;
  std::optional<Buffer> sources;
  Buffer embedding, embedding_weight, hidden, hidden_weight;
  float epsilon;
  int first_column;
  Buffer output;
};

using Operation = std::variant<BeginStep, Embed, ReduceNorm, Project, ProjectHeads, StoreKeys, SelectKeys, Attend,
                               StoreGrouped, AttendGrouped, Route, FeedForward, PickOutputs, Sample, AcceptDrafts,
                               NextDraft, LookUpDrafts, JoinStates>;

}  // namespace octavo
