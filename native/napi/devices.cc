#include "native/cpu/device.h"
#include "native/cuda/gpus.h"
#include "native/napi/exports.h"

namespace octavo::napi {
namespace {

#ifdef OCTAVO_HAS_CUDA
constexpr bool kHasCuda = true;
#else
constexpr bool kHasCuda = false;
#endif

[[noreturn, maybe_unused]] void refuse_cuda() {
  throw std::runtime_error(
      "this build has no CUDA kernels: install the CUDA toolkit, then build or install Octavo again");
}

cpu::Isa choose_isa(const Fields& options) {
  const std::vector<cpu::Isa> isas = cpu::supported_isas();
  if (!options.has("isa")) return isas.back();
  const std::string wanted = options.text("isa");
  for (cpu::Isa isa : isas) {
    if (wanted == cpu::isa_name(isa)) return isa;
  }
  throw std::runtime_error("this processor cannot run " + wanted);
}

std::optional<AllReduce> read_route(const Fields& fields, const char* key) {
  if (!fields.has(key)) return std::nullopt;
  return fields.choice<AllReduce>(key, {"auto", "peer", "host", "push", "two-shot", "two-level", "ring", "nccl"});
}

std::unique_ptr<Backend> open_backend(const Fields& options) {
  auto tp_group = options.has("tpGroup") ? unwrap_process_group(options.child("tpGroup")) : ProcessGroup::alone();
  if (!options.choice<bool>("kind", {"cpu", "cuda"})) {
    return std::make_unique<cpu::Device>(tp_group, options.integer("threads", 1, 1024), choose_isa(options),
                                         options.choice<cpu::Operands>("operands", {"float32", "int16", "int8"}));
  }
#ifdef OCTAVO_HAS_CUDA
  cuda::GpuOptions gpu{options.integer("ordinal"),
                       options.flag("graphs"),
                       read_route(options, "allReduce").value_or(AllReduce::kAuto),
                       {}};
  if (options.has("pull")) gpu.pull = options.flag("pull");
  gpu.tuning = read_tuning(options);
  if (options.has("ncclLibrary")) gpu.nccl_library = options.text("ncclLibrary");
  return cuda::open_gpu(tp_group, gpu);
#else
  refuse_cuda();
#endif
}

Napi::Value measure_copy_bandwidth([[maybe_unused]] Call call) {
#ifdef OCTAVO_HAS_CUDA
  const int ordinal = call[0].As<Napi::Number>().Int32Value();
  return Napi::Number::New(call.Env(), cuda::measure_copy_bandwidth(ordinal, call[1].As<Napi::Number>().Uint32Value()));
#else
  refuse_cuda();
#endif
}

Napi::Value list_gpus([[maybe_unused]] Call call) {
#ifdef OCTAVO_HAS_CUDA
  return to_array(call.Env(), cuda::list_gpus(), [&](const cuda::GpuInfo& gpu) {
    Napi::Object object = Napi::Object::New(call.Env());
    object.Set("name", gpu.name);
    object.Set("memory", static_cast<double>(gpu.memory));
    object.Set("architecture", gpu.target.architecture);
    object.Set("multiprocessors", gpu.target.multiprocessors);
    object.Set("pciAddress", gpu.pci_address);
    return object;
  });
#else
  refuse_cuda();
#endif
}

}  // namespace

Tuning read_tuning(const Fields& fields) {
  Tuning tuning{.decode_route = read_route(fields, "decodeRoute"), .prefill_route = read_route(fields, "prefillRoute")};
  if (fields.has("prefetchBytes")) tuning.prefetch_bytes = fields.integer("prefetchBytes");
  if (fields.has("prefetchStride")) tuning.prefetch_stride = fields.integer("prefetchStride", 32, 128);
  if (fields.has("dependentLaunch")) tuning.dependent_launch = fields.flag("dependentLaunch");
  if (fields.has("overlapRows")) tuning.overlap_rows = fields.integer("overlapRows", 2);
  return tuning;
}

void export_devices(Napi::Object exports) {
  exports.Set("hasCuda", kHasCuda);
  exports.Set("cpuIsas", to_array(exports.Env(), cpu::supported_isas(), cpu::isa_name));
  export_function(exports, "listGpus", list_gpus);
  export_function(exports, "measureCopyBandwidth", measure_copy_bandwidth);
  export_function(exports, "openDevice",
                  [](Call call) { return wrap_device(call.Env(), open_backend(Fields(call[0], "options"))); });
}

}  // namespace octavo::napi
