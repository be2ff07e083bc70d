// The two functions that the driver gives to kernels: __assertfail, and vprintf, which writes to stderr.
#include <cstdio>

#include "isa/isa.h"
#include "machine/memory.h"

namespace emulator {
namespace {

const u8* local_of(const Warp& warp, u32 lane, u32 address) {
  return warp.local + lane * warp.block->launch->kernel->local_bytes + address;
}

u64 read_word(const u8* at, u32 bytes) {
  u64 value = 0;
  memcpy(&value, at, bytes);
  return value;
}

std::string string_at(u64 address) {
  const Allocation* allocation = allocation_near(address);
  if (!allocation || address - allocation->address >= allocation->bytes) return "(no string)";
  const char* text = reinterpret_cast<const char*>(allocation->data + (address - allocation->address));
  return {text, strnlen(text, allocation->address + allocation->bytes - address)};
}

std::string printed(const std::string& pattern, const u8* arguments) {
  std::string text;
  for (size_t at = 0, used = 0; at < pattern.size(); ++at) {
    const size_t end = pattern[at] == '%' ? pattern.find_first_of("%cdiouxXpeEfgGaAs", at + 1) : std::string::npos;
    if (end == std::string::npos || pattern[end] == '%') {
      text += pattern[at];
      at += end != std::string::npos;
      continue;
    }
    const std::string field = pattern.substr(at, end + 1 - at);
    const u32 bytes = field.find_first_of("lzpeEfgGaAs") == std::string::npos ? 4 : 8;
    used = round_up(used, bytes) + bytes;
    const u64 value = read_word(arguments + used - bytes, bytes);
    text += field.back() == 's'               ? format(field.c_str(), string_at(value).c_str())
            : strchr("eEfgGaA", field.back()) ? format(field.c_str(), bits_as<double>(value))
                                              : format(field.c_str(), value);
    at = end;
  }
  return text;
}

}  // namespace

const Op* run_failed_assertion(Warp& warp, const Op* op) {
  const u32 lane = first_lane(warp.mask);
  fail(warp, op, lane, Status::kAssert, "assertion `%s` failed",
       string_at(read_word(local_of(warp, lane, op->words[0]), 8)).c_str());
}

const Op* run_printf(Warp& warp, const Op* op) {
  for_each_lane(warp.mask, [&](u32 lane) {
    const std::string pattern = string_at(read_word(local_of(warp, lane, op->words[0]), 8));
    const u32 arguments = read_word(local_of(warp, lane, op->words[1]), 4);
    fputs(printed(pattern, local_of(warp, lane, arguments)).c_str(), stderr);
  });
  return op + 1;
}

}  // namespace emulator
