#include "driver/image.h"

#include <elf.h>

#include "driver/driver.h"

namespace emulator {
namespace {

constexpr u32 kFatbinMagic = 0xba55ed50;

struct FatbinHeader {
  u32 magic;
  u16 version, header_bytes;
  u64 bytes;
};

struct FatbinEntry {
  enum Kind : u16 { kPtx = 1, kElf = 2 } kind;
  u16 version;
  u32 header_bytes;
  u64 bytes;
  u32 compressed_bytes;
  u32 unused[2];
  u32 architecture;
};

template <class T>
T read(const char* at) {
  T value;
  memcpy(&value, at, sizeof value);
  return value;
}

// .nv.info is a list of attributes, one kind of which pairs a kernel's symbol with its register count.
void read_register_counts(const char* elf, Image& image) {
  constexpr u8 kSizedFormat = 4, kRegisterCount = 0x2f;
  const auto header = read<Elf64_Ehdr>(elf);
  const auto section = [&](u32 index) { return read<Elf64_Shdr>(elf + header.e_shoff + index * header.e_shentsize); };
  for (u32 index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr info = section(index);
    if (Text(elf + section(header.e_shstrndx).sh_offset + info.sh_name) != ".nv.info") continue;
    const Elf64_Shdr symbols = section(info.sh_link);
    for (const char *at = elf + info.sh_offset, *end = at + info.sh_size; at < end;) {
      if (at[0] == kSizedFormat && at[1] == kRegisterCount) {
        const auto symbol = read<Elf64_Sym>(elf + symbols.sh_offset + read<u32>(at + 4) * sizeof(Elf64_Sym));
        image.registers[elf + section(symbols.sh_link).sh_offset + symbol.st_name] = read<u32>(at + 8);
      }
      at += 4 + (at[0] == kSizedFormat ? read<u16>(at + 2) : 0);
    }
  }
}

}  // namespace

Image read_image(const void* data) {
  require(data, "there is no image to load");
  const char* at = static_cast<const char*>(data);
  Image image;
  if (strnlen(at, 4) < 4 || read<u32>(at) != kFatbinMagic) {
    if (strncmp(at, ELFMAG, SELFMAG) != 0) image.ptx = at;
  } else {
    const auto header = read<FatbinHeader>(at);
    at += header.header_bytes;
    u32 lowest = ~0u;
    for (const char* end = at + header.bytes; at < end;) {
      const auto entry = read<FatbinEntry>(at);
      at += entry.header_bytes;
      if (entry.kind == FatbinEntry::kPtx && !entry.compressed_bytes && entry.architecture < lowest) {
        image.ptx = Text(at, strnlen(at, entry.bytes));
        lowest = entry.architecture;
      }
      if (entry.kind == FatbinEntry::kElf && !entry.compressed_bytes && entry.architecture == 120)
        read_register_counts(at, image);
      at += entry.bytes;
    }
  }
  if (image.ptx.empty())
    refuse(CUDA_ERROR_NO_BINARY_FOR_GPU, "the virtual GPU needs PTX in the image, built with --compress-mode=none");
  return image;
}

}  // namespace emulator
