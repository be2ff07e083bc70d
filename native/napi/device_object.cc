#include <algorithm>
#include <cstring>

#include "kernels/fp8.h"
#include "kernels/int16_keys.h"
#include "native/load/transfer.h"
#include "native/napi/exports.h"
#include "native/offload/page_copier.h"
#include "native/program/check_step.h"

namespace octavo::napi {
namespace {

Napi::Object copy_fields(Napi::Env env, const Fields& from, std::initializer_list<const char*> keys) {
  Napi::Object copy = Napi::Object::New(env);
  for (const char* key : keys) copy.Set(key, from.value(key));
  return copy;
}

size_t bytes_of(const Buffer& buffer) {
  return buffer.format == Format::kFp8 ? Fp8Layout{buffer.width}.bytes_for(buffer.rows)
                                       : buffer.rows * buffer.row_bytes;
}

Matrix read_shape(const Fields& shape) {
  const TypeInfo* type = find_type(shape.integer("type"));
  if (!type) throw std::runtime_error("tensor type " + std::to_string(shape.integer("type")) + " is not served");
  Matrix matrix{type->type, shape.integer("groups", 1), shape.integer("rows", 1), shape.integer("cols", 1)};
  if (matrix.cols % std::max(32, type->block_size) != 0) {
    throw std::runtime_error("cols should be whole blocks and a multiple of 32");
  }
  matrix.scaled = shape.value("scaled").ToBoolean();
  return matrix;
}

class OpenDevice {
 public:
  explicit OpenDevice(std::unique_ptr<Backend> backend) : backend_(std::move(backend)) {}

  void enter() const { backend_->enter(); }

  Napi::Value describe(Call call) { return Napi::String::New(call.Env(), backend_->describe()); }

  Napi::Value memory(Call call) {
    const MemoryInfo memory = backend_->memory();
    Napi::Object result = Napi::Object::New(call.Env());
    result.Set("total", static_cast<double>(memory.total));
    result.Set("free", static_cast<double>(memory.free));
    return result;
  }

  Napi::Value has_int16_keys(Call call) { return Napi::Boolean::New(call.Env(), backend_->has_int16_keys()); }

  Napi::Value create_buffer(Call call) {
    const Fields shape(call[0], "shape");
    Buffer buffer{shape.choice<Format>("format", {"f32", "i32", "f16", "operand", "fp8", "i16"}),
                  shape.integer("rows", 1), shape.integer("width", 0)};
    if (buffer.format == Format::kOperand) {
      if (buffer.width % 32 != 0) throw std::runtime_error("an operand's width should be a multiple of 32");
      buffer.row_bytes = backend_->operand_row_bytes(buffer.width);
    } else if (buffer.format == Format::kFp8) {
      buffer.row_bytes = Fp8Layout{buffer.width}.row_bytes();
    } else if (buffer.format == Format::kI16) {
      if (!backend_->has_int16_keys()) throw std::runtime_error("this device has no int16 keys");
      if (buffer.width % kInt16KeyBlock != 0)
        throw std::runtime_error("an int16 key's width should be a multiple of 32");
      buffer.row_bytes = sizeof(int16_t) * buffer.width;
    } else {
      buffer.row_bytes = size_t{buffer.format == Format::kF16 ? 2u : 4u} * buffer.width;
    }
    buffer.data = backend_->allocate(bytes_of(buffer));
    return resources_.buffers.add(copy_fields(call.Env(), shape, {"format", "rows", "width"}), buffer);
  }

  Napi::Value create_matrix(Call call) {
    const Fields shape(call[0], "shape");
    Matrix matrix = read_shape(shape);
    matrix.data = backend_->allocate(backend_->matrix_bytes(matrix));
    return add_matrix(call.Env(), shape, matrix);
  }

  Napi::Value offload_experts(Call call) {
    constexpr const char* kRoles[] = {"gate", "up", "down"};
    const Fields options(call[0], "options");
    const std::vector<Fields> given = options.children("layers");
    std::vector<ExpertLayer> layers;
    for (const Fields& in : given) {
      layers.push_back({{}, in.integers("firstUnit"), in.integers("inHost")});
      for (int role = 0; role < 3; role++) layers.back().matrices[role] = read_shape(in.child(kRoles[role]));
    }
    Napi::Object result = resources_.experts.add(Napi::Object::New(call.Env()),
                                                 backend_->offload_experts(layers, options.flag("streams")));
    Napi::Array made = Napi::Array::New(call.Env());
    for (uint32_t at = 0; at < layers.size(); at++) {
      Napi::Object matrices = Napi::Object::New(call.Env());
      for (int role = 0; role < 3; role++)
        matrices.Set(kRoles[role], add_matrix(call.Env(), given[at].child(kRoles[role]), layers[at].matrices[role]));
      made.Set(at, matrices);
    }
    result.Set("layers", made);
    return result;
  }

  void swap_experts(Call call) {
    resources_.experts.get(call[0], "experts")->swap(to_span<const int32_t>(call[1], napi_int32_array, "pairs"));
  }

  void poll_expert_counts(Call call) {
    resources_.experts.get(call[0], "experts")->poll_counts(to_span<uint32_t>(call[1], napi_uint32_array, "counts"));
  }

  void copy_unit(Call call) {
    const Matrix& from = resources_.matrices.get(call[1], "from");
    if (!from.offloaded) throw std::runtime_error("from should be offloaded");
    from.offloaded->copy_unit(resources_.matrices.get(call[0], "to"), from, to_integer(call[2], "unit"));
  }

  void release(Call call) {
    backend_->release(resources_.buffers.get(call[0], "buffer").data);
    resources_.buffers.remove(call[0]);
  }

  void write(Call call) { transfer(call, write_rows); }
  void read(Call call) { transfer(call, read_rows); }

  void load(Call call) {
    const Matrix& matrix = resources_.matrices.get(call[0], "matrix");
    std::span<const float> scales;
    if (!call[2].IsUndefined()) scales = to_span<const float>(call[2], napi_float32_array, "scales");
    if (call[1].IsTypedArray())
      return load_matrix(*backend_, matrix, to_bytes(call[1], napi_uint8_array, "source"), scales);
    const Fields source(call[1], "source");
    std::vector<FileSpan> spans;
    for (const Fields& span : source.children("spans")) {
      spans.push_back({span.size("offset"), span.size("run"), span.size("stride"), span.size("count")});
    }
    SpanReader reader(source.text("path"), std::move(spans));
    load_matrix(*backend_, matrix, reader, scales, staging_);
  }

  Napi::Value compile(Call call) {
    return resources_.programs.add(Napi::Object::New(call.Env()), napi::compile(*backend_, resources_, call[0]));
  }

  void tune(Call call) { backend_->tune(read_tuning(Fields(call[0], "tuning"))); }

  Napi::Value capture_graphs(Call call) {
    std::vector<const Program*> programs;
    for (const Napi::Value& item : to_items(call[0], "programs")) {
      programs.push_back(&resources_.programs.get(item, "a program"));
      check_runs_steps(*programs.back());
    }
    const GraphReport report = backend_->capture_graphs(programs);
    Napi::Object result = Napi::Object::New(call.Env());
    result.Set("wanted", report.wanted);
    result.Set("captured", report.captured);
    if (!report.failure.empty()) result.Set("failure", report.failure);
    return result;
  }

  void copy(Call call) {
    const auto [to, to_size] = memory_of(call[0]);
    const auto [from, from_size] = memory_of(call[1]);
    if (to == from || to_size != from_size) throw std::runtime_error("a copy needs two things of one size");
    backend_->copy(to, from, to_size);
  }

  void run(Call call) {
    const Program& program = resources_.programs.get(call[0], "program");
    backend_->run(program, extent_for(program, call[1]));
  }

  Napi::Value time(Call call) {
    const Program& program = resources_.programs.get(call[0], "program");
    const Buffer& sweep = resources_.buffers.get(call[2], "sweep");
    return Napi::Number::New(call.Env(), backend_->time(program, extent_for(program, call[1]), sweep));
  }

  void submit(Call call) {
    const Program& program = resources_.programs.get(call[0], "program");
    const auto step = to_span<const int32_t>(call[1], napi_int32_array, "step");
    check_step(program, step);
    if (in_flight_ == Backend::kStepsInFlight) throw std::runtime_error("two steps already await collect");
    if (paused_) throw std::runtime_error("the last step awaits resume");
    const bool pauses = call[3].ToBoolean();
    const auto part = pauses ? Program::Part::kForward : Program::Part::kWhole;
    backend_->submit(program, step.first(header_of(step).words), call[2].ToBoolean(), part);
    in_flight_++;
    if (pauses) paused_ = {&program, header_of(step)};
  }

  void resume(Call call) {
    if (!paused_) throw std::runtime_error("no step awaits resume");
    const auto [program, header] = *paused_;
    const auto step = to_span<const int32_t>(call[0], napi_int32_array, "step");
    check_step(*program, step);
    if (std::memcmp(&header, step.data(), sizeof header) != 0)
      throw std::runtime_error("this is not the step that awaits resume");
    paused_.reset();
    backend_->resume(*program, step.first(header.words));
  }

  Napi::Value is_idle(Call call) { return Napi::Boolean::New(call.Env(), backend_->is_idle()); }

  void collect(Call call) {
    const auto to = to_span<int32_t>(call[0], napi_int32_array, "results");
    if (in_flight_ == 0) throw std::runtime_error("no step awaits collect");
    if (in_flight_ == 1 && paused_) throw std::runtime_error("the step awaits resume");
    in_flight_--;
    const std::span<const int32_t> results = backend_->collect();
    if (results.size() > to.size()) throw std::runtime_error("results is too short for the step's results");
    std::ranges::copy(results, to.begin());
  }

  Napi::Value operation_times(Call call) {
    return to_array(call.Env(), backend_->profiler().times, [&](const OperationTime& time) {
      Napi::Object object = Napi::Object::New(call.Env());
      object.Set("name", *time.name);
      object.Set("start", time.start);
      object.Set("end", time.end);
      object.Set("onSideStream", time.on_side_stream);
      return object;
    });
  }

  void start_copier(Call call) {
    if (copier_) throw std::runtime_error("the device has a copier already");
    const Fields in(call[0], "options");
    const auto words = [&](const char* key, size_t bytes) {
      const std::span<uint8_t> found = to_bytes(in.value(key), napi_int32_array, key);
      if (found.size() < bytes) throw std::runtime_error(std::string(key) + " is too short");
      return found.data();
    };
    PageCopier::Options options{in.integer("fd"),
                                in.size("blockBytes"),
                                in.integer("shards", 1),
                                in.integer("rank"),
                                in.integer("ranks", 1),
                                {},
                                {},
                                reinterpret_cast<Word*>(words("published", sizeof(Word))),
                                reinterpret_cast<Word*>(words("done", sizeof(Word))),
                                reinterpret_cast<PageCopy*>(words("queue", kCopyQueueLength * sizeof(PageCopy)))};
    for (const Fields& part : in.children("parts")) {
      options.parts.push_back({resources_.buffers.get(part.value("buffer"), "buffer"), part.flag("sharded"),
                               part.size("offset"), part.size("stride"), part.integer("rows", 1),
                               part.has("storedFrom") ? std::optional(part.size("storedFrom")) : std::nullopt});
    }
    for (const Fields& part : in.children("stateParts"))
      options.state_parts.push_back({resources_.buffers.get(part.value("buffer"), "buffer"), part.size("offset")});
    copier_.emplace(*backend_, std::move(options));
  }

 private:
  Napi::Object add_matrix(Napi::Env env, const Fields& shape, const Matrix& matrix) {
    Napi::Object handle = copy_fields(env, shape, {"type", "groups", "rows", "cols", "scaled"});
    if (matrix.offloaded) handle.Set("offloaded", true);
    return resources_.matrices.add(handle, matrix);
  }

  static Extent extent_for(const Program& program, const Napi::Value& value) {
    const Fields fields(value, "extent");
    Extent extent{fields.integer("rows"), fields.integer("outputs"), fields.integer("longest")};
    if (fields.has("gathered")) {
      extent.gathered_pages = fields.child("gathered").integer("pages");
      extent.gathered_from = fields.child("gathered").integer("from");
    }
    check_extent(program, extent);
    return extent;
  }

  // Of a buffer or a matrix.
  std::pair<void*, size_t> memory_of(const Napi::Value& handle) const {
    if (Fields(handle, "handle").has("format")) {
      const Buffer& buffer = resources_.buffers.get(handle, "buffer");
      return {buffer.data, bytes_of(buffer)};
    }
    const Matrix& matrix = resources_.matrices.get(handle, "matrix");
    if (matrix.offloaded) throw std::runtime_error("an offloaded matrix is copied a unit at a time");
    return {matrix.data, backend_->matrix_bytes(matrix)};
  }

  template <typename Copy>
  void transfer(Call call, Copy copy) {
    const Buffer& buffer = resources_.buffers.get(call[0], "buffer");
    const auto type = buffer.format == Format::kI32 ? napi_int32_array : napi_float32_array;
    const auto values = to_span<uint32_t>(call[1], type, "values");
    const size_t first_row = call[2].IsUndefined() ? 0 : to_integer(call[2], "firstRow");
    if (buffer.width == 0 && values.empty()) return;
    const size_t rows = values.size() / std::max(buffer.width, 1);
    if (rows * buffer.width != values.size() || first_row + rows > static_cast<size_t>(buffer.rows)) {
      throw std::runtime_error("values should be whole rows within the buffer");
    }
    if (rows > 0) copy(*backend_, buffer, first_row, rows, values.data());
  }

  std::unique_ptr<Backend> backend_;
  // After the back end, so that kernels are destroyed before it is.
  Resources resources_;
  std::vector<uint8_t> staging_;
  size_t in_flight_ = 0;
  // The step that has stopped before its sampler.
  std::optional<std::pair<const Program*, StepHeader>> paused_;
  std::optional<PageCopier> copier_;
};

}  // namespace

Napi::Object wrap_device(Napi::Env env, std::unique_ptr<Backend> backend) {
  const auto device = std::make_shared<std::optional<OpenDevice>>(std::in_place, std::move(backend));
  Napi::Object object = Napi::Object::New(env);
  const auto define = [&](const char* name, auto method) {
    object.Set(name, Napi::Function::New(env, [device, method](Call call) {
                 if (!*device) throw std::runtime_error("the device is closed");
                 (*device)->enter();
                 return ((**device).*method)(call);
               }));
  };
  define("describe", &OpenDevice::describe);
  define("memory", &OpenDevice::memory);
  define("hasInt16Keys", &OpenDevice::has_int16_keys);
  define("createBuffer", &OpenDevice::create_buffer);
  define("createMatrix", &OpenDevice::create_matrix);
  define("offloadExperts", &OpenDevice::offload_experts);
  define("swapExperts", &OpenDevice::swap_experts);
  define("pollExpertCounts", &OpenDevice::poll_expert_counts);
  define("copyUnit", &OpenDevice::copy_unit);
  define("release", &OpenDevice::release);
  define("write", &OpenDevice::write);
  define("read", &OpenDevice::read);
  define("load", &OpenDevice::load);
  define("copy", &OpenDevice::copy);
  define("compile", &OpenDevice::compile);
  define("tune", &OpenDevice::tune);
  define("captureGraphs", &OpenDevice::capture_graphs);
  define("run", &OpenDevice::run);
  define("time", &OpenDevice::time);
  define("submit", &OpenDevice::submit);
  define("resume", &OpenDevice::resume);
  define("isIdle", &OpenDevice::is_idle);
  define("collect", &OpenDevice::collect);
  define("startCopier", &OpenDevice::start_copier);
  define("operationTimes", &OpenDevice::operation_times);
  object.Set("close", Napi::Function::New(env, [device](Call) { device->reset(); }));
  return object;
}

}  // namespace octavo::napi
