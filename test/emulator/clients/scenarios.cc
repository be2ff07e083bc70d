// Usage: scenarios IMAGE NAME. Drives the virtual GPU's host interface, and prints what it answers.
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <map>

#include "client.h"

namespace {

const char* image;

void say(const char* what, CUresult result) { printf("%s: %s\n", what, name_of(result)); }

CUresult launch(const char* name, CUstream stream, CUdeviceptr first, CUdeviceptr second = 0) {
  static std::map<std::string, CUfunction> kernels;
  for (const char* known : {"copy_word", "await_word", "global_overrun"})
    if (!kernels[known]) kernels[known] = load_kernel(image, known);
  void* arguments[] = {&first, &second};
  return name ? cuLaunchKernel(kernels[name], 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr) : CUDA_SUCCESS;
}

void store(CUdeviceptr to, int value) { check(cuMemcpyHtoD(to, &value, sizeof value)); }

int load(CUdeviceptr from) {
  int value;
  check(cuMemcpyDtoH(&value, from, sizeof value));
  return value;
}

CUdeviceptr new_word(int value) {
  CUdeviceptr word;
  check(cuMemAlloc(&word, sizeof value));
  store(word, value);
  return word;
}

CUstream new_stream() {
  CUstream stream;
  check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

void devices() {
  int count, multiprocessors;
  char bus[16];
  size_t free, total;
  check(cuDeviceGetCount(&count));
  check(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
  check(cuDeviceGetPCIBusId(bus, sizeof bus, 0));
  check(cuMemGetInfo(&free, &total));
  printf("%d devices, the first at %s with %d SMs and %zu MiB\n", count, bus, multiprocessors, total >> 20);
  CUdeviceptr all, more;
  say("all of it", cuMemAlloc(&all, free - (4 << 20)));
  if (cuMemsetD8(all, 0, free - (4 << 20)) == CUDA_SUCCESS) printf("last word: %d\n", load(all + free - (4 << 20) - 4));
  say("more", cuMemAlloc(&more, 8 << 20));
}

void streams() {
  void* pinned;
  check(cuMemHostAlloc(&pinned, 4, CU_MEMHOSTALLOC_DEVICEMAP));
  volatile int& flag = *static_cast<int*>(pinned) = 0;
  const CUdeviceptr relay = new_word(0), result = new_word(0);
  const CUstream first = new_stream(), second = new_stream();
  check(launch("await_word", first, relay));
  check(launch("copy_word", first, result, relay));
  check(launch("await_word", second, CUdeviceptr(pinned)));
  check(launch("copy_word", second, relay, CUdeviceptr(pinned)));
  say("while it spins", cuStreamQuery(first));
  flag = 7;
  check(cuStreamSynchronize(first));
  printf("result: %d\n", load(result));
}

void graphs() {
  const CUdeviceptr a = new_word(1), b = new_word(0), c = new_word(0);
  const CUstream stream = new_stream(), side = new_stream();
  CUevent event;
  CUgraph graph;
  CUgraphExec executable;
  check(launch(nullptr, stream, 0));
  check(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  for (const bool joined : {false, true}) {
    check(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    check(launch("copy_word", stream, b, a));
    check(cuEventRecord(event, stream));
    check(cuStreamWaitEvent(side, event, 0));
    check(launch("copy_word", side, c, b));
    check(cuEventRecord(event, side));
    if (joined) check(cuStreamWaitEvent(stream, event, 0));
    say(joined ? "joined" : "unjoined", cuStreamEndCapture(stream, &graph));
  }
  check(cuGraphInstantiateWithFlags(&executable, graph, 0));
  check(cuGraphDestroy(graph));
  printf("captured: %d\n", load(c));
  for (const int value : {5, 6}) {
    store(a, value);
    check(cuGraphLaunch(executable, stream));
    check(cuStreamSynchronize(stream));
    printf("replayed: %d\n", load(c));
  }
}

void forbidden_in_capture() {
  CUdeviceptr word = new_word(0), other;
  const CUstream stream = new_stream();
  CUgraph graph;
  int value;
#define DURING_CAPTURE(name, ...)                                           \
  check(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)); \
  say(#name, name(__VA_ARGS__));                                            \
  say("then", cuStreamEndCapture(stream, &graph))
  DURING_CAPTURE(cuStreamSynchronize, stream);
  DURING_CAPTURE(cuCtxSynchronize);
  DURING_CAPTURE(cuMemAlloc, &other, 4);
  DURING_CAPTURE(cuMemFree, word);
  DURING_CAPTURE(cuMemcpyDtoH, &value, word, 4);
}

void host_read() { printf("%d\n", *reinterpret_cast<volatile int*>(new_word(1))); }

void sticky_error() {
  const CUdeviceptr word = new_word(1);
  check(cuMemFree(word));
  say("launch", launch("copy_word", nullptr, word, word));
  say("wait", cuCtxSynchronize());
  CUdeviceptr other;
  say("allocate", cuMemAlloc(&other, 4));
}

void three_launches() {
  const CUdeviceptr word = new_word(1);
  for (int i = 0; i < 3; ++i) {
    launch("copy_word", nullptr, word, word);
    say("launch", cuCtxSynchronize());
  }
}

// Device 1, in another process, owns two words. Device 0 reads the first and writes the second, twice over.
void peers() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends)) exit(2);
  const bool owner = fork() == 0;
  close(ends[!owner]);
  const auto trade = [&](auto value) {
    if (send(ends[owner], &value, sizeof value, MSG_NOSIGNAL) <= 0 || recv(ends[owner], &value, sizeof value, 0) <= 0)
      exit(0);
    return value;
  };
  open_device(owner);
  CUdeviceptr words;
  CUipcMemHandle handle{};
  if (owner) {
    check(cuMemAlloc(&words, 8));
    check(cuMemsetD8(words, 0, 8));
    check(cuIpcGetMemHandle(&handle, words));
  }
  handle = trade(handle);
  if (!owner) check(cuIpcOpenMemHandle(&words, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  const CUdeviceptr own = new_word(0);
  for (const int round : {1, 2}) {
    store(owner ? words : own, round);
    trade(0);
    if (!owner) check(launch("copy_word", nullptr, words + 4, own));
    if (!owner) check(launch("copy_word", nullptr, own, words));
    trade(load(own));
    const int arrived = trade(load(words + 4));
    if (!owner) printf("round %d: read %d, wrote %d\n", round, load(own), arrived);
  }
  if (!owner) wait(nullptr);
}

}  // namespace

int main(int count, char** words) {
  if (count != 3) return 2;
  image = words[1];
  const std::map<std::string, void (*)()> scenarios{{"devices", devices},
                                                    {"streams", streams},
                                                    {"graphs", graphs},
                                                    {"forbidden-in-capture", forbidden_in_capture},
                                                    {"host-read", host_read},
                                                    {"sticky-error", sticky_error},
                                                    {"three-launches", three_launches},
                                                    {"peers", peers}};
  const auto scenario = scenarios.at(words[2]);
  if (scenario != peers) open_device(0);
  scenario();
}
