#include "native/napi/compile.h"

#include <algorithm>
#include <bit>

namespace octavo::napi {
namespace {

constexpr int kAnyWidth = -1;
constexpr int kRowWords = sizeof(Row) / sizeof(int32_t);

void require(bool holds, const char* rule) {
  if (!holds) throw std::runtime_error(rule);
}

// One object of an operation. Taking a buffer as rows or outputs lowers the program's capacity to its height.
class Reader : public Fields {
 public:
  Reader(const Fields& fields, const Resources& resources, Program& program)
      : Fields(fields), resources_(resources), program_(program) {}

  Reader with(const Fields& fields) const { return {fields, resources_, program_}; }
  Reader at(const char* key) const { return with(child(key)); }
  Program& program() const { return program_; }

  Buffer buffer(const char* key, Format format, int width = kAnyWidth) const {
    const Buffer& buffer = resources_.buffers.get(value(key), key);
    if (buffer.format != format) throw std::runtime_error(std::string(key) + " has the wrong format");
    if (width != kAnyWidth && buffer.width != width) {
      throw std::runtime_error(std::string(key) + " is " + std::to_string(buffer.width) + " wide, not " +
                               std::to_string(width));
    }
    return buffer;
  }

  Buffer rows(const char* key, Format format, int width = kAnyWidth, bool over_outputs = false) const {
    const Buffer found = buffer(key, format, width);
    int& capacity = over_outputs ? program_.capacity.outputs : program_.capacity.rows;
    capacity = std::min(capacity, found.rows);
    return found;
  }

  // A product's output may be either float32 or an operand.
  Buffer product(const char* key, int width, bool over_outputs = false) const {
    const bool operand = resources_.buffers.get(value(key), key).format == Format::kOperand;
    return rows(key, operand ? Format::kOperand : Format::kF32, width, over_outputs);
  }

  // Keys, in float16, FP8 or int16.
  Buffer cache(int width = kAnyWidth) const {
    const Format format = resources_.buffers.get(value("cache"), "cache").format;
    return buffer("cache", format == Format::kFp8 || format == Format::kI16 ? format : Format::kF16, width);
  }

  Matrix matrix(const char* key) const { return resources_.matrices.get(value(key), key); }
  Buffer step_rows() const { return rows("rows", Format::kI32, kRowWords); }
  Pairing pairing() const { return choice<Pairing>("pairing", {"adjacent", "halves"}); }

  Paging paging() const {
    const Reader in = at("paging");
    const Paging paging{in.step_rows(), in.buffer("pageTable", Format::kI32), in.integer("pageSize", 16)};
    require(std::has_single_bit(static_cast<unsigned>(paging.page_size)), "pageSize should be a power of two");
    int& longest = program_.capacity.longest;
    longest = std::min<int64_t>(longest, int64_t{paging.page_table.width} * paging.page_size);
    return paging;
  }

 private:
  const Resources& resources_;
  Program& program_;
};

using enum Format;

Buffer read_carried(const Reader& in, const Paging& paging) {
  const Buffer carried = in.buffer("carried", kI32, sizeof(Carried) / sizeof(int32_t));
  require(carried.rows == paging.page_table.rows, "carried should have a row for each sequence");
  return carried;
}

Operation read_begin_step(const Reader& in) {
  const Paging paging = in.paging();
  const Buffer frequencies = in.buffer("frequencies", kF32);
  const Buffer step = in.buffer("step", kI32);
  if (!in.program().step) in.program().step = step;
  return BeginStep{step,
                   paging,
                   in.buffer("lastSampled", kI32, paging.page_table.rows),
                   in.buffer("tokenCache", kI32, 1),
                   frequencies,
                   in.rows("rotation", kF32, 2 * frequencies.width),
                   in.has("carried") ? std::optional(read_carried(in, paging)) : std::nullopt};
}

Operation read_embed(const Reader& in) {
  const Matrix table = in.matrix("table");
  require(table.groups == 1, "table should be one group");
  return Embed{in.step_rows(), table, in.integer("firstToken"), in.rows("output", kF32, table.cols)};
}

Operation read_reduce_norm(const Reader& in) {
  const Buffer output = in.rows("output", kOperand);
  const auto optional = [&](const char* key) {
    return in.has(key) ? std::optional(in.rows(key, kF32, output.width)) : std::nullopt;
  };
  return ReduceNorm{optional("partial"),    in.rows("residual", kF32, output.width),
                    in.flag("accumulate"),  in.buffer("weight", kF32, output.width),
                    in.real("epsilon"),     output,
                    optional("exactOutput")};
}

Operation read_project(const Reader& in) {
  const bool over_outputs = in.choice<bool>("over", {"rows", "outputs"});
  Project op{
      over_outputs, in.has("precise") && in.flag("precise"), in.rows("input", kOperand, kAnyWidth, over_outputs), {}};
  for (const Fields& fields : in.children("parts")) {
    const Reader part = in.with(fields);
    const Matrix weight = part.matrix("weight");
    require(weight.groups == 1 && weight.cols == op.input.width,
            "each weight should be one group as wide as the input");
    op.parts.push_back({weight, part.product("output", weight.rows, over_outputs)});
  }
  require(!op.parts.empty() && op.parts.size() <= Project::kMaxParts, "there should be 1 to 4 parts");
  return op;
}

Operation read_project_heads(const Reader& in) {
  const Matrix weight = in.matrix("weight");
  return ProjectHeads{in.rows("input", kOperand, weight.groups * weight.cols), weight,
                      in.product("output", weight.groups * weight.rows)};
}

Operation read_store_keys(const Reader& in) {
  const Buffer rotation = in.rows("rotation", kF32), weight = in.buffer("weight", kF32);
  const int width = weight.width + rotation.width;
  StoreKeys op{
      in.step_rows(), rotation, in.real("epsilon"), in.rows("input", kF32, width), weight, in.cache(width), {}, {}};
  if (in.has("query")) {
    const Reader query = in.at("query");
    const Buffer input = query.rows("input", kF32);
    op.query = {input, query.buffer("weight", kF32, input.width), query.rows("output", kOperand, input.width)};
  }
  if (in.has("index")) {
    const Reader index = in.at("index");
    const Buffer input = index.rows("input", kF32);
    require(input.width >= rotation.width, "an index key should be at least as wide as the rotation");
    op.index = {input, index.buffer("weight", kF32, input.width), index.buffer("bias", kF32, input.width),
                index.pairing(), index.cache(input.width)};
  }
  return op;
}

Operation read_select_keys(const Reader& in) {
  const Buffer head_weights = in.rows("headWeights", kF32), cache = in.cache();
  return SelectKeys{in.paging(),
                    in.rows("rotation", kF32),
                    in.pairing(),
                    in.rows("queries", kF32, head_weights.width * cache.width),
                    head_weights,
                    cache,
                    in.rows("selection", kI32)};
}

Operation read_attend(const Reader& in) {
  Attend op{in.paging(), in.rows("rotation", kF32), {}, in.rows("rotaryQueries", kF32), in.cache(),
            {},          in.real("scale"),          {}};
  require(op.latent() > 0, "cache should be wider than the rotation");
  require(op.rotary_queries.width % op.rotary() == 0, "rotaryQueries should be whole heads");
  op.latent_queries = in.rows("latentQueries", kF32, op.heads() * op.latent());
  op.output = in.rows("output", kOperand, op.heads() * op.latent());
  if (in.has("selection")) op.selection = in.rows("selection", kI32);
  return op;
}

HeadGroups read_head_groups(const Reader& in, const Buffer& queries) {
  constexpr int kMost = 1 << 12;
  const int width = in.integer("width", 1, kMost);
  require(queries.width % width == 0, "queries should be whole heads");
  return {width, in.integer("groupSize", 1, kMost), in.integer("first", 0, kMost), queries.width / width};
}

Operation read_store_grouped(const Reader& in) {
  const Buffer rotation = in.rows("rotation", kF32), queries = in.rows("queries", kF32);
  const HeadGroups heads = read_head_groups(in.at("heads"), queries);
  const int key_width = heads.key_count() * heads.width;
  require(rotation.width <= heads.width && rotation.width % 8 == 0,
          "the rotation should be a multiple of 8, and no wider than a head");
  StoreGrouped op{in.step_rows(),
                  rotation,
                  in.pairing(),
                  heads,
                  queries,
                  in.rows("keys", kF32, key_width),
                  in.rows("values", kF32, key_width),
                  in.rows("output", kF32, queries.width),
                  in.buffer("cache", kF16, 2 * key_width),
                  {},
                  {}};
  if (in.has("biases")) {
    const Reader biases = in.at("biases");
    const Buffer key = biases.buffer("key", kF32);
    require(key.width >= heads.first_key() * heads.width + key_width, "the biases should cover the heads");
    op.biases = {biases.buffer("query", kF32, key.width * heads.group_size), key,
                 biases.buffer("value", kF32, key.width)};
  }
  if (in.has("norms")) {
    const Reader norms = in.at("norms");
    op.norms = {norms.buffer("query", kF32, heads.width), norms.buffer("key", kF32, heads.width),
                norms.real("epsilon")};
  }
  return op;
}

Operation read_attend_grouped(const Reader& in) {
  const Buffer queries = in.rows("queries", kF32);
  const HeadGroups heads = read_head_groups(in.at("heads"), queries);
  return AttendGrouped{in.paging(),      heads,
                       queries,          in.buffer("cache", kF16, 2 * heads.key_count() * heads.width),
                       in.real("scale"), in.rows("output", kOperand, queries.width)};
}

Operation read_route(const Reader& in) {
  const Buffer weight = in.buffer("weight", kF32), experts = in.rows("experts", kI32);
  const int groups = in.integer("groups", 1, weight.rows), groups_used = in.integer("groupsUsed", 1, groups);
  require(weight.rows % groups == 0, "groups should divide the experts");
  require(experts.width <= weight.rows / groups * groups_used, "more experts are used than can be chosen from");
  return Route{in.step_rows(),
               in.rows("input", kF32, weight.width),
               weight,
               in.has("bias") ? std::optional(in.buffer("bias", kF32, weight.rows)) : std::nullopt,
               in.choice<Route::Gate>("gate", {"sigmoid", "softmax"}),
               groups,
               groups_used,
               in.flag("normalize"),
               in.real("scale"),
               experts,
               in.rows("weights", kF32, experts.width)};
}

GatedUnits read_units(const Reader& in, int hidden, int count) {
  const GatedUnits units{in.matrix("gate"), in.matrix("up"), in.matrix("down")};
  const auto has_shape = [&](const Matrix& matrix, int rows, int cols) {
    return matrix.groups == count && matrix.rows == rows && matrix.cols == cols;
  };
  const int width = units.down.cols;
  require(has_shape(units.gate, width, hidden) && has_shape(units.up, width, hidden) &&
              has_shape(units.down, hidden, width),
          "gate, up and down should agree with each other, with the input and with the number of units");
  return units;
}

Operation read_feed_forward(const Reader& in) {
  const Buffer input = in.rows("input", kOperand);
  FeedForward op{input, {}, {}, in.rows("output", kF32, input.width)};
  if (in.has("dense")) op.dense = read_units(in.at("dense"), input.width, 1);
  if (in.has("routed")) {
    const Reader routed = in.at("routed");
    const std::vector<int32_t> first_unit = routed.integers("firstUnit");
    require(first_unit.size() > 1 && first_unit[0] == 0 && std::ranges::is_sorted(first_unit),
            "firstUnit should rise from 0");
    const Buffer experts = routed.rows("experts", kI32);
    op.routed = {read_units(routed, input.width, first_unit.back()), first_unit, experts,
                 routed.rows("weights", kF32, experts.width)};
  }
  require(op.dense || op.routed, "there should be dense or routed units");
  return op;
}

Operation read_pick_outputs(const Reader& in) {
  const Buffer input = in.rows("input", kOperand);
  return PickOutputs{in.buffer("step", kI32), input, in.rows("output", kOperand, input.width, true),
                     in.has("results") ? std::optional(in.buffer("results", kI32)) : std::nullopt};
}

Operation read_sample(const Reader& in) {
  const Paging paging = in.paging();
  const std::vector<int32_t> first_token = in.integers("firstToken");
  require(first_token.size() > 1 && first_token[0] == 0 &&
              std::ranges::adjacent_find(first_token, std::greater_equal()) == first_token.end(),
          "firstToken should rise from 0");
  const Buffer results = in.buffer("results", kI32);
  if (!in.program().results) in.program().results = results;
  return Sample{
      in.buffer("step", kI32),
      paging,
      in.buffer("tokenCache", kI32, 1),
      in.rows("logits", kF32, kAnyWidth, true),
      first_token,
      in.choice<LogprobsMode>("mode", {"raw_logprobs", "raw_logits", "processed_logprobs", "processed_logits"}),
      in.buffer("lastSampled", kI32, paging.page_table.rows),
      results};
}

DraftState read_draft_state(const Reader& in) {
  return {in.buffer("step", kI32),
          in.paging(),
          in.buffer("tokenCache", kI32, 1),
          in.buffer("results", kI32),
          in.rows("drawRows", kI32, kRowWords),
          in.rows("sources", kI32, 1),
          read_carried(in, in.paging())};
}

Operation read_accept_drafts(const Reader& in) { return AcceptDrafts{read_draft_state(in)}; }

Operation read_next_draft(const Reader& in) {
  return NextDraft{read_draft_state(in), in.rows("drawn", kI32, sizeof(OutputResult) / sizeof(int32_t), true)};
}

Operation read_look_up_drafts(const Reader& in) {
  const int least_match = in.integer("leastMatch", 1);
  in.program().looks_up = true;
  return LookUpDrafts{
      in.buffer("step", kI32),       in.paging(), in.buffer("tokenCache", kI32, 1),    in.buffer("results", kI32),
      read_carried(in, in.paging()), least_match, in.integer("mostMatch", least_match)};
}

Operation read_join_states(const Reader& in) {
  const Buffer hidden = in.rows("hidden", kF32), output = in.rows("output", kOperand);
  const int first_column = in.integer("firstColumn", 0, 2 * hidden.width - output.width);
  require(first_column % 32 == 0 && hidden.width % 32 == 0,
          "firstColumn and the states' width should be multiples of 32");
  return JoinStates{in.step_rows(),
                    in.has("sources") ? std::optional(in.rows("sources", kI32, 1)) : std::nullopt,
                    in.rows("embedding", kF32, hidden.width),
                    in.buffer("embeddingWeight", kF32, hidden.width),
                    hidden,
                    in.buffer("hiddenWeight", kF32, hidden.width),
                    in.real("epsilon"),
                    first_column,
                    output};
}

Operation read_operation(const Reader& in) {
  static const std::map<std::string, Operation (*)(const Reader&)> readers{
      {"begin_step", read_begin_step},
      {"embed", read_embed},
      {"reduce_norm", read_reduce_norm},
      {"project", read_project},
      {"project_heads", read_project_heads},
      {"store_keys", read_store_keys},
      {"select_keys", read_select_keys},
      {"attend", read_attend},
      {"store_grouped", read_store_grouped},
      {"attend_grouped", read_attend_grouped},
      {"route", read_route},
      {"feed_forward", read_feed_forward},
      {"pick_outputs", read_pick_outputs},
      {"sample", read_sample},
      {"accept_drafts", read_accept_drafts},
      {"next_draft", read_next_draft},
      {"look_up_drafts", read_look_up_drafts},
      {"join_states", read_join_states},
  };
  const auto found = readers.find(in.text("kind"));
  if (found == readers.end()) throw std::runtime_error("there is no operation " + in.text("kind"));
  return found->second(in);
}

template <typename... Kinds>
bool is_any_of(const Operation& operation) {
  return (std::holds_alternative<Kinds>(operation) || ...);
}

Program::Scope scope_of(const Operation& operation) {
  using enum Program::Scope;
  if (const auto* project = std::get_if<Project>(&operation)) return project->over_outputs ? kOutputs : kRows;
  if (is_any_of<PickOutputs, Sample, LookUpDrafts>(operation)) return kOutputs;
  if (is_any_of<ReduceNorm>(operation)) return kRowsAcrossRanks;
  const bool by_rows =
      is_any_of<ProjectHeads, StoreKeys, SelectKeys, Attend, StoreGrouped, AttendGrouped, Route, FeedForward>(
          operation);
  return by_rows ? kRows : kStep;
}

template <typename Work>
void naming_errors(const std::string& name, const Work& work) {
  try {
    work();
  } catch (const std::exception& error) {
    throw std::runtime_error(name + ": " + error.what());
  }
}

struct Listing {
  std::vector<std::string> names;
  std::vector<Operation> operations;
};

std::vector<Program::Entry> prepare_all(Backend& backend, const Listing& listing) {
  const std::span<const Operation> all(listing.operations);
  std::vector<Program::Entry> entries;
  for (size_t i = 0; i < all.size(); i++) {
    const std::string& name = listing.names[i];
    naming_errors(name, [&] {
      entries.push_back({name, scope_of(all[i]), backend.prepare(all[i], all.subspan(i + 1)),
                         backend.most_launch_rows(), &backend.profiler()});
    });
  }
  return entries;
}

}  // namespace

Program compile(Backend& backend, const Resources& resources, const Napi::Value& operations) {
  require(operations.IsArray(), "operations should be an array");
  const Napi::Array list = operations.As<Napi::Array>();
  Program program;
  Listing main, drafting;
  for (uint32_t i = 0; i < list.Length(); i++) {
    const Reader in(Fields(list.Get(i), "an operation"), resources, program);
    const std::string name = in.text("name");
    naming_errors(name, [&] {
      Listing& listing = in.has("drafting") && in.flag("drafting") ? drafting : main;
      listing.operations.push_back(read_operation(in));
      listing.names.push_back(name);
    });
  }
  program.entries = prepare_all(backend, main);
  program.draft_entries = prepare_all(backend, drafting);
  backend.commit_scratch();
  return program;
}

}  // namespace octavo::napi
