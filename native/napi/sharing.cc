#include <sched.h>
#include <sys/prctl.h>

#include <csignal>
#include <filesystem>

#include "native/napi/exports.h"

namespace octavo::napi {
namespace {

using ProcessGroupHandle = Napi::External<std::shared_ptr<ProcessGroup>>;

Word& word_at(Call call) {
  const auto words = to_span<Word>(call[0], napi_int32_array, "words");
  return words[to_integer(call[1], "index", 0, static_cast<int64_t>(words.size()) - 1)];
}

Napi::Value map_region(Call call) {
  auto mapping = std::make_unique<Mapping>(to_integer(call[0], "fd"));
  // V8 aborts the process, rather than throw, on a buffer that is too long.
  if (mapping->size() > INT_MAX) throw std::runtime_error("a region of 2 GiB or more cannot be mapped");
  Mapping* owned = mapping.release();
  return Napi::ArrayBuffer::New(
      call.Env(), owned->data(), owned->size(), [](Napi::Env, void*, Mapping* hint) { delete hint; }, owned);
}

Napi::Value wait_while(Call call) {
  const Word& word = word_at(call);
  const int32_t value = to_integer(call[2], "value", INT_MIN);
  const double milliseconds = call[3].As<Napi::Number>();
  if (!(milliseconds >= 0 && milliseconds <= INT_MAX)) throw std::runtime_error("timeoutMs should be 0 to 2^31");
  const std::chrono::nanoseconds timeout(static_cast<int64_t>(milliseconds * 1e6));
  return Napi::Boolean::New(call.Env(), spin_while(word, value) || sleep_while(word, value, timeout));
}

Napi::Value join_process_group(Call call) {
  const Fields options(call[0], "options");
  const auto tp_group =
      std::make_shared<ProcessGroup>(options.integer("fd"), options.integer("rank"), options.integer("size"),
                                     std::chrono::milliseconds(options.integer("timeoutMs", 1)));
  Napi::Object object = Napi::Object::New(call.Env());
  object.Set("handle", ProcessGroupHandle::New(call.Env(), new std::shared_ptr(tp_group),
                                               [](Napi::Env, std::shared_ptr<ProcessGroup>* held) { delete held; }));
  export_function(object, "exchange", [tp_group](Call call) {
    return to_array(call.Env(), tp_group->exchange(call[0].As<Napi::Number>()), [](double value) { return value; });
  });
  return object;
}

// Affinity is a thread's own, and Node has started several. Later ones inherit it.
void bind_to_cpus(Call call) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int32_t cpu : to_span<const int32_t>(call[0], napi_int32_array, "cpus")) CPU_SET(cpu, &set);
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (sched_setaffinity(std::stoi(task.path().filename()), sizeof set, &set) != 0 && errno != ESRCH) {
      throw std::system_error(errno, std::generic_category(), "sched_setaffinity");
    }
  }
}

}  // namespace

std::shared_ptr<ProcessGroup> unwrap_process_group(const Fields& tp_group) {
  if (!tp_group.value("handle").IsExternal()) throw std::runtime_error("tpGroup should come from joinProcessGroup");
  return *tp_group.value("handle").As<ProcessGroupHandle>().Data();
}

void export_sharing(Napi::Object exports) {
  export_function(exports, "createRegion", [](Call call) {
    return Napi::Number::New(call.Env(), create_region(to_integer(call[0], "bytes", 1, int64_t{1} << 46)));
  });
  export_function(exports, "mapRegion", map_region);
  export_function(exports, "waitWhile", wait_while);
  export_function(exports, "wake", [](Call call) { wake_all(word_at(call)); });
  export_function(exports, "processGroupBytes", [](Call call) {
    return Napi::Number::New(call.Env(),
                             ProcessGroup::region_bytes(to_integer(call[0], "size", 1, ProcessGroup::kMaxSize)));
  });
  export_function(exports, "joinProcessGroup", join_process_group);
  export_function(exports, "abortProcessGroup", [](Call call) { ProcessGroup::abort(to_integer(call[0], "fd")); });
  export_function(exports, "bindToCpus", bind_to_cpus);
  export_function(exports, "dieWithParent", [](Call) { prctl(PR_SET_PDEATHSIG, SIGKILL); });
}

}  // namespace octavo::napi
