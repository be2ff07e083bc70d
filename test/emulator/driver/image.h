// What cuModuleLoadData is given: PTX text, or an uncompressed fatbin.
#pragma once

#include <map>

#include "ptx/lexer.h"

namespace emulator {

struct Image {
  Text ptx;
  std::map<std::string, u32> registers;  // by kernel, from the SM120 machine code if there is any
};

Image read_image(const void* data);

}  // namespace emulator
