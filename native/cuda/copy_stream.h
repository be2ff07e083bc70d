// A stream of its own on the copy engines, through pinned host memory.
#pragma once

#include "native/cuda/context.h"
#include "native/program/backend.h"

namespace octavo::cuda {

class StagedCopyStream final : public CopyStream {
 public:
  StagedCopyStream(Context& context, size_t bytes) : staging_(static_cast<uint8_t*>(context.allocate_pinned(bytes))) {
    OCTAVO_CUDA(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
  }
  ~StagedCopyStream() override { driver().cuStreamDestroy(stream_); }

  uint8_t* staged(uint8_t*, size_t offset) override { return staging_ + offset; }
  void upload(uint8_t* data, size_t offset, size_t bytes) override {
    OCTAVO_CUDA(cuMemcpyHtoDAsync, address(data), staging_ + offset, bytes, stream_);
  }
  void download(const uint8_t* data, size_t offset, size_t bytes) override {
    OCTAVO_CUDA(cuMemcpyDtoHAsync, staging_ + offset, address(data), bytes, stream_);
  }
  void wait() override { OCTAVO_CUDA(cuStreamSynchronize, stream_); }

 private:
  uint8_t* staging_;
  CUstream stream_ = nullptr;
};

}  // namespace octavo::cuda
