// Modules, their kernels, and launches within the card's limits.
#include <unistd.h>

#include <span>

#include "decode/decoder.h"
#include "driver/image.h"
#include "driver/stream.h"
#include "machine/grid.h"
#include "watch/counters.h"

using namespace emulator;

struct CUfunc_st {
  CUmodule module;
  const Function* function;
  u32 dynamic_shared_limit = 0;  // 0 until it is set
  std::shared_ptr<const Kernel> decoded;

  const Kernel& kernel();
  u32 dynamic_shared_allowed() {
    return dynamic_shared_limit ? dynamic_shared_limit : kSharedWithoutOptIn - kernel().static_shared_bytes;
  }
};

struct CUmod_st {
  Context* context;
  Module module;
  std::map<std::string, u32> registers;
  std::map<Text, CUfunc_st> kernels;
};

const Kernel& CUfunc_st::kernel() {
  if (decoded) return *decoded;
  Kernel fresh = decode_kernel(module->module, *function);
  fresh.machine_registers = module->registers[fresh.name];
  if (fresh.static_shared_bytes > kSharedWithoutOptIn || fresh.parameter_bytes > kMaxParameterBytes)
    refuse(CUDA_ERROR_INVALID_PTX,
           format("kernel %s has too much static shared memory or too many parameters", fresh.name.c_str()));
  return *(decoded = std::make_shared<const Kernel>(std::move(fresh)));
}

namespace {

u32 max_threads(const Kernel& kernel) { return kernel.max_threads ? kernel.max_threads : kMaxThreadsPerBlock; }

bool may_have_static_shared(const CUfunc_st& function) {
  const Text text = function.module->module.text;
  for (size_t at = 0; (at = text.find(".shared .", at + 1)) != Text::npos;)
    if (!text.substr(0, at).ends_with(".extern ")) return true;
  return false;
}

void check_limits(CUfunc_st& function, const Launch& launch) {
  const Kernel& kernel = function.kernel();
  const auto limit = [&](bool holds, const std::string& what, CUresult code = CUDA_ERROR_INVALID_VALUE) {
    if (!holds) refuse(code, format("kernel %s is launched with %s", kernel.name.c_str(), what.c_str()));
  };
  const Dim3 grid = launch.grid, block = launch.block;
  const u64 threads = block.volume(), shared = launch.dynamic_shared_bytes;
  limit(grid.volume() && grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535,
        format("a grid of (%u,%u,%u), outside the device's limits", grid.x, grid.y, grid.z));
  limit(threads && threads <= max_threads(kernel) && block.z <= 64 &&
            (!kernel.required_threads || threads == kernel.required_threads),
        format("a block of (%u,%u,%u), outside its limits", block.x, block.y, block.z));
  limit(shared <= function.dynamic_shared_allowed() &&
            shared + kernel.static_shared_bytes <= settings().card(launch.device).shared_per_block(),
        format("%lu bytes of dynamic shared memory beside %u static, over its limit of %u", shared,
               kernel.static_shared_bytes, function.dynamic_shared_allowed()));

  limit(blocks_per_multiprocessor(launch),
        format("%lu threads of %u registers, more than an SM has", threads, kernel.machine_registers),
        CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
}

void count_unrun(const Launch& launch) {
  if (!is_counting()) return;
  WorkCounters().report(launch, blocks_per_multiprocessor(launch));
}

void copy_parameters(Launch& launch, void** each, void** extra) {
  const Kernel& kernel = *launch.kernel;
  launch.parameters.resize(kernel.parameter_bytes);
  const void* packed = nullptr;
  for (; extra && *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
      packed = extra[1];
    else
      require(*static_cast<size_t*>(extra[1]) == kernel.parameter_bytes, "the parameters have the wrong size");
  }
  require(kernel.parameters.empty() || !each != !packed, "the parameters must be given in exactly one way");
  for (const Parameter& parameter : kernel.parameters)
    memcpy(launch.parameters.data() + parameter.offset,
           each ? *each++ : static_cast<const u8*>(packed) + parameter.offset, parameter.bytes);
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* data) {
  return call([&] {
    Context& context = current_context();
    forbid_in_any_capture("cuModuleLoadData");
    Image image = read_image(data);
    *module = new CUmod_st{&context, {image.ptx, context.device}, std::move(image.registers), {}};
  });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* data, unsigned, CUjit_option*, void**) {
  return cuModuleLoadData(module, data);
}

CUresult cuModuleLoadFatBinary(CUmodule* module, const void* data) { return cuModuleLoadData(module, data); }

CUresult cuModuleUnload(CUmodule module) {
  return call([&] {
    require(module, "there is no module to unload");
    drain(*module->context);
    delete module;
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return call([&] {
    current_context();
    const auto found = module->module.functions.find(name);
    if (found == module->module.functions.end() || !found->second.is_kernel || !found->second.body)
      refuse(CUDA_ERROR_NOT_FOUND, format("the module has no kernel named %s", name));
    *function = &module->kernels.try_emplace(found->first, CUfunc_st{module, &found->second, 0, {}}).first->second;
  });
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* bytes, CUmodule module, const char* name) {
  return call([&] {
    const auto found = module->module.variables.find(name);
    if (found == module->module.variables.end() || !found->second.allocation)
      refuse(CUDA_ERROR_NOT_FOUND, format("the module has no variable named %s", name));
    if (address) *address = found->second.allocation->address;
    if (bytes) *bytes = found->second.allocation->bytes;
  });
}

CUresult cuFuncLoad(CUfunction function) {
  return call([&] { require(function, "there is no kernel to load"); });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return call([&] {
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
      return require(value >= -1 && value <= 100, "the carve-out is a percentage");
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, "this attribute cannot be set");
    const u32 most = settings().card(function->module->context->device).shared_per_block();
    if (u32(value) > most)
      refuse(CUDA_ERROR_INVALID_VALUE, format("a block may have at most %u bytes of shared memory", most));
    // Only a kernel with static shared memory has to be decoded to tell.
    if (u32(value) > most - kSharedWithoutOptIn && may_have_static_shared(*function)) {
      const Kernel& kernel = function->kernel();
      if (value + kernel.static_shared_bytes > most)
        refuse(CUDA_ERROR_INVALID_VALUE,
               format("kernel %s cannot have %d bytes of dynamic shared memory beside %u static", kernel.name.c_str(),
                      value, kernel.static_shared_bytes));
    }
    function->dynamic_shared_limit = value;
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return call([&] {
    const Kernel& kernel = function->kernel();
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
      *value = max_threads(kernel);
    else if (attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)
      *value = kernel.static_shared_bytes;
    else if (attribute == CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)
      *value = kernel.local_bytes;
    else if (attribute == CU_FUNC_ATTRIBUTE_NUM_REGS)
      *value = kernel.machine_registers;
    else if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
      *value = function->dynamic_shared_allowed();
    else
      refuse(CUDA_ERROR_INVALID_VALUE, format("the virtual GPU has no kernel attribute %d", attribute));
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads, size_t shared) {
  return call([&] {
    require(threads > 0, "a block has at least one thread");
    const bool fits = u32(threads) <= max_threads(function->kernel()) && shared <= function->dynamic_shared_allowed();
    *blocks = fits ? blocks_per_multiprocessor({&function->kernel(),
                                                {1, 1, 1},
                                                {u32(threads), 1, 1},
                                                u32(shared),
                                                function->module->context->device,
                                                {}})
                   : 0;
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  return call([&] {
    Context& context = current_context();
    if (!function || function->module->context != &context)
      refuse(CUDA_ERROR_INVALID_HANDLE, "the kernel does not belong to the current context");
    Stream& stream = stream_of(config->hStream);
    Launch launch{&function->kernel(),
                  {config->gridDimX, config->gridDimY, config->gridDimZ},
                  {config->blockDimX, config->blockDimY, config->blockDimZ},
                  config->sharedMemBytes,
                  context.device,
                  {}};
    launch.remote_domain = stream.remote_domain;
    for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
      if (attribute.id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
        refuse(CUDA_ERROR_NOT_SUPPORTED, "the virtual GPU lacks this launch attribute");
      launch.dependent = attribute.value.programmaticStreamSerializationAllowed;
    }
    check_limits(*function, launch);
    copy_parameters(launch, parameters, extra);
    if (!stream.capture) count_call("launch", context.device);
    const bool skipped = is_skipped(launch.kernel->name);
    if (!skipped) launch.timed = timed_call(context.device, &stream);
    submit(stream, [launch = std::move(launch), kernel = function->decoded, &context, skipped] {
      if (__atomic_add_fetch(&context.launches, 1, __ATOMIC_RELAXED) == settings().losing_launch &&
          settings().strikes(context.device))
        raise(Status::kLaunchFailed, "the device was lost while it ran kernel %s", kernel->name.c_str());
      if (skips_work() || skipped) return count_unrun(launch);
      if (kernel->name == settings().slow_kernel) usleep(50000 * launch.grid.x);
      run_grid(launch, context.failed);
    });
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
  const CUlaunchConfig config{grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, nullptr, 0};
  return cuLaunchKernelEx(&config, function, parameters, extra);
}
