#include "native/cuda/collectives/fault.h"

namespace octavo::cuda {
namespace {

constexpr char kAccessRemedy[] =
    "`nvidia-smi topo -p2p w` shows which pairs the driver allows. Check that resizable BAR is on in the firmware, "
    "and in a virtual machine that the hypervisor passes peer traffic.";
constexpr char kMappingRemedy[] = "Check that the container or sandbox allows CUDA IPC.";
constexpr char kDeliveryRemedy[] =
    "The usual causes are an IOMMU that translates (boot with iommu=off), ACS redirect on PCIe switch and root ports "
    "(clear it), and HMM (load nvidia_uvm with uvm_disable_hmm=1).";

Diagnosis explain(const Fault& fault, const std::string& gpu, const std::string& peer) {
  const std::string cause = std::string(" (") + name_of(fault.result) + ")";
  switch (fault.kind) {
    case Fault::kNoAccess:
      return {gpu + " has no peer access to " + peer, kAccessRemedy};
    case Fault::kNotExported:
      return {gpu + " cannot share its memory" + cause, kMappingRemedy};
    case Fault::kNotMapped:
      return {gpu + " cannot map the memory of " + peer + cause, kMappingRemedy};
    case Fault::kNotPinned:
      return {"the driver cannot pin shared memory for " + gpu + cause, ""};
    case Fault::kTimeout:
      return {"what " + peer + " wrote never reached " + gpu, kDeliveryRemedy};
    case Fault::kTimeoutUnderLoad:
      return {"under sustained traffic, " + gpu + " stopped hearing from " + peer, kDeliveryRemedy};
    case Fault::kWrongData:
      return {"what " + peer + " wrote reached " + gpu + " as other bytes", kDeliveryRemedy};
    default:
      return {gpu + " got wrong sums", kDeliveryRemedy};
  }
}

}  // namespace

std::optional<Diagnosis> agree(ProcessGroup& tp_group, const std::vector<int>& ordinals, const Fault& fault) {
  // The kind is in bits 0 to 7, the peer in 8 to 15, and the result above them.
  const std::vector<double> codes =
      tp_group.exchange(fault.kind | fault.peer << 8 | static_cast<int>(fault.result) << 16);
  const auto gpu = [&](int rank) { return "GPU " + std::to_string(ordinals[rank]); };
  for (int rank = 0; rank < tp_group.size(); rank++) {
    const int code = static_cast<int>(codes[rank]);
    const Fault its{static_cast<Fault::Kind>(code & 255), code >> 8 & 255, static_cast<CUresult>(code >> 16)};
    if (its) return explain(its, gpu(rank), gpu(its.peer));
  }
  return std::nullopt;
}

}  // namespace octavo::cuda
