#include "native/offload/page_copier.h"

#include <sys/mman.h>

#include <cstring>

namespace octavo {
namespace {

void copy_rows(int rows, uint8_t* to, size_t to_stride, const uint8_t* from, size_t from_stride, size_t bytes) {
  if (to_stride == bytes && from_stride == bytes) return void(std::memcpy(to, from, rows * bytes));
  for (int row = 0; row < rows; row++) std::memcpy(to + row * to_stride, from + row * from_stride, bytes);
}

}  // namespace

PageCopier::PageCopier(Backend& backend, Options options) : options_(std::move(options)), tier_(options_.fd) {
  size_t staged = 0;
  for (const Part& part : options_.parts) {
    const size_t row_bytes = part.buffer.row_bytes;
    if (part.offset + (part.rows - 1) * part.stride + row_bytes > options_.block_bytes ||
        part.stored_from.value_or(0) > row_bytes)
      throw std::runtime_error("a part lies outside its block");
    staged += part.bytes();
  }
  // A core dump would otherwise touch all of it.
  madvise(tier_.data(), tier_.size(), MADV_DONTDUMP);
  stream_ = backend.open_copy_stream(options_.state_parts.empty() ? staged : options_.block_bytes);
  thread_ = std::thread([this, &backend] { run(backend); });
}

PageCopier::~PageCopier() {
  stopping_ = true;
  thread_.join();
}

void PageCopier::run(const Backend& backend) {
  for (uint32_t next = 0; !stopping_;) {
    if (!sleep_while(*options_.published, next, std::chrono::seconds(1))) continue;
    PageCopy& copy = options_.queue[next % kCopyQueueLength];
    try {
      if (copy.block < 0 || size_t(copy.block) >= tier_.size() / options_.block_bytes)
        throw std::runtime_error("there is no such block");
      backend.enter();
      uint8_t* block = tier_.data() + copy.block * options_.block_bytes;
      copy.piece != kNoPiece ? copy_piece(copy, block) : copy.loads ? load(copy.page, block) : store(copy.page, block);
    } catch (const std::exception&) {
      // The scheduler computes those tokens again. If the device has failed, the next step says why.
      std::atomic_ref(copy.failed) = 1;
    }
    *options_.done = ++next;
  }
}

uint8_t* PageCopier::page_of(const Part& part, int page) const {
  if (part.sharded && page % options_.shards != options_.rank % options_.shards) return nullptr;
  const int own = part.sharded ? page / options_.shards : page;
  if (own < 0 || own >= part.buffer.rows / part.rows) throw std::runtime_error("there is no such page");
  return part.buffer.as<uint8_t>() + own * part.bytes();
}

// A piece is a block's worth of the whole state, of which the rank has its own heads' parts.
void PageCopier::copy_piece(const PageCopy& copy, uint8_t* block) {
  const size_t start = copy.piece * options_.block_bytes;
  const auto for_each_range = [&](const auto& visit) {
    for (const StatePart& part : options_.state_parts) {
      const Buffer& buffer = part.buffer;
      const size_t offset = part.offset;
      if (copy.page < 0 || copy.page >= buffer.rows) throw std::runtime_error("there is no such snapshot");
      const size_t first = std::max(start, offset),
                   end = std::min(start + options_.block_bytes, offset + buffer.row_bytes);
      if (first < end) visit(buffer.row<uint8_t>(copy.page) + (first - offset), first - start, end - first);
    }
  };
  for_each_range([&](uint8_t* data, size_t at, size_t bytes) {
    if (!copy.loads) return stream_->download(data, at, bytes);
    std::memcpy(stream_->staged(data, at), block + at, bytes);
    stream_->upload(data, at, bytes);
  });
  stream_->wait();
  if (copy.loads) return;
  for_each_range(
      [&](uint8_t* data, size_t at, size_t bytes) { std::memcpy(block + at, stream_->staged(data, at), bytes); });
}

// Each part crosses the link while the next is staged.
void PageCopier::load(int page, const uint8_t* block) {
  size_t at = 0;
  for (const Part& part : options_.parts) {
    uint8_t* data = page_of(part, page);
    if (!data) continue;
    const size_t row_bytes = part.buffer.row_bytes;
    copy_rows(part.rows, stream_->staged(data, at), row_bytes, block + part.offset, part.stride, row_bytes);
    stream_->upload(data, at, part.bytes());
    at += part.bytes();
  }
  if (at > 0) stream_->wait();
}

void PageCopier::store(int page, uint8_t* block) {
  const auto for_each_stored = [&](const auto& visit) {
    size_t at = 0;
    for (const Part& part : options_.parts) {
      // The rank whose turn it is holds the page's shard, since the shards divide the ranks.
      if (part.stored_from ? part.stored_from == part.buffer.row_bytes : page % options_.ranks != options_.rank)
        continue;
      visit(part, page_of(part, page), at);
      at += part.bytes();
    }
    return at > 0;
  };
  if (!for_each_stored([&](const Part& part, uint8_t* data, size_t at) { stream_->download(data, at, part.bytes()); }))
    return;
  stream_->wait();
  for_each_stored([&](const Part& part, uint8_t* data, size_t at) {
    const size_t skipped = part.stored_from.value_or(0), row_bytes = part.buffer.row_bytes;
    copy_rows(part.rows, block + part.offset + skipped, part.stride, stream_->staged(data, at) + skipped, row_bytes,
              row_bytes - skipped);
  });
}

}  // namespace octavo
