#include "machine/settings.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace emulator {
namespace {

constexpr Card kCards[] = {
    {"rtx-pro-6000", "RTX PRO 6000", 120, 188, 48, 24, 100 << 10, 128 << 20, &kRtxPro6000Speeds},
    {"h100", "H100", 90, 132, 64, 32, 228 << 10, 50 << 20, &kH100Speeds},
    {"rtx-3060", "RTX 3060", 86, 28, 48, 16, 100 << 10, 2304 << 10, nullptr},
};

const char* variable(const char* name) {
  const char* value = getenv(format("OCTAVO_EMULATOR_%s", name).c_str());
  return value && *value ? value : nullptr;
}

double number(const char* name, double fallback, double least, double most) {
  const char* text = variable(name);
  if (!text) return fallback;
  char* end;
  const double value = strtod(text, &end);
  if (*end || !(value >= least && value <= most))
    raise(Status::kInvalidValue, "OCTAVO_EMULATOR_%s must be a number from %g to %g, not \"%s\"", name, least, most,
          text);
  return value;
}

template <class Visit>
void for_each_item(const char* name, Visit visit) {
  const char* text = variable(name);
  for (std::string_view rest = text ? text : ""; !rest.empty();) {
    const std::string item(rest.substr(0, rest.find(',')));
    rest.remove_prefix(std::min(rest.size(), item.size() + 1));
    if (!visit(item)) raise(Status::kInvalidValue, "OCTAVO_EMULATOR_%s has an unknown item \"%s\"", name, item.c_str());
  }
}

bool read_check(Settings& chosen, const std::string& item) {
  const u32 check = item == "all"         ? kRaces | kUnwritten | kBarriers | kOrder | kFences
                    : item == "fences"    ? kFences
                    : item == "races"     ? kRaces
                    : item == "unwritten" ? kUnwritten
                    : item == "barriers"  ? kBarriers
                    : item == "order"     ? kOrder
                                          : 0u;
  chosen.checks |= check;
  return check || item == "none";
}

// peer-absent, peer-stale, peer-silent, peer-slow, peer-dies:BYTES [:FROM-TO];
// out-of-memory:N, device-lost:N, graph-fails:N [@DEVICE]; slow-kernel:NAME
bool read_fault(Settings& chosen, const std::string& item) {
  const std::string kind = item.substr(0, item.find(':'));
  const char* detail = item.c_str() + kind.size();
  if (kind == "slow-kernel" && *detail) {
    chosen.slow_kernel = detail + 1;
    return true;
  }
  if (kind == "peer-dies") {
    chosen.broken_link = Link::kDying;
    return sscanf(detail, ":%lu:%d-%d", &chosen.link_life_bytes, &chosen.link_from, &chosen.link_to) % 2 == 1;
  }
  if (kind == "out-of-memory" || kind == "device-lost" || kind == "graph-fails") {
    u64& count = kind == "device-lost"   ? chosen.losing_launch
                 : kind == "graph-fails" ? chosen.failing_graph
                                         : chosen.failing_allocation;
    return sscanf(detail, ":%lu@%d", &count, &chosen.faulty_device) >= 1;
  }
  chosen.broken_link = kind == "peer-absent"   ? Link::kAbsent
                       : kind == "peer-stale"  ? Link::kStale
                       : kind == "peer-silent" ? Link::kSilent
                       : kind == "peer-slow"   ? Link::kSlow
                                               : Link::kWorking;
  if (*detail && sscanf(detail, ":%d-%d", &chosen.link_from, &chosen.link_to) != 2) return false;
  return chosen.broken_link != Link::kWorking;
}

Settings read_settings() {
  Settings chosen{};
  chosen.devices = number("DEVICES", 8, 0, 32);
  chosen.memory_bytes = u64(number("MEMORY_MIB", 97887, 1, 1 << 20)) << 20;
  for_each_item("CARDS", [&](const std::string& item) {
    const auto found = std::ranges::find(kCards, item, &Card::id);
    return found != std::end(kCards) && (chosen.cards.push_back(*found), true);
  });
  if (chosen.cards.empty()) chosen.cards = {kCards[0]};
  for (Card& card : chosen.cards) card.multiprocessors = number("SMS", card.multiprocessors, 1, 1024);
  chosen.seed = number("SEED", 1, 0, 1e15);
  chosen.deadlock_seconds = number("DEADLOCK_SECONDS", 300, 0.01, 1e6);

  chosen.link_from = chosen.link_to = chosen.faulty_device = -1;
  for_each_item("CHECKS", [&](const std::string& item) { return read_check(chosen, item); });
  for_each_item("FAULTS", [&](const std::string& item) { return read_fault(chosen, item); });
  return chosen;
}

}  // namespace

Link Settings::link(int from, int to) const {
  if (from == to) return Link::kWorking;
  const bool named = link_from < 0 || (from == link_from && to == link_to);
  const bool reversed = broken_link == Link::kAbsent && from == link_to && to == link_from;
  return named || reversed ? broken_link : Link::kWorking;
}

bool is_launch_only() {
  const char* value = getenv("OCTAVO_EMULATOR_LAUNCH_ONLY");
  return value && *value;
}

bool is_skipped(const std::string& kernel) {
  bool skipped = false;
  for_each_item("SKIP", [&](const std::string& prefix) { return skipped |= kernel.starts_with(prefix), true; });
  return skipped;
}

const Settings& settings() {
  static const Settings chosen = read_settings();
  return chosen;
}

}  // namespace emulator
