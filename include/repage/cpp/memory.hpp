// Part of repage/repage.hpp: device memory that is freed when its owner goes out of scope.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "repage/cpp/ownership.hpp"

namespace repage {
inline namespace v1 {

// Owns device memory of a fixed size, as std::unique_ptr would. Pool::allocate makes one. The destructor
// frees the memory after the work then queued on the stream that it was allocated on.
class Block {
 public:
  Block() = default;
  Block(Block&& other) noexcept { swap(other); }
  Block& operator=(Block&& other) noexcept {
    Block(std::move(other)).swap(*this);
    return *this;
  }
  ~Block() {
    if (data_) detail::report(repage_free(pool_->allocator(), data_));
  }

  void* data() const noexcept { return data_; }
  std::size_t size() const noexcept { return size_; }

  // Tells Repage that work on `stream` uses the block too. After the free, the memory is not reused until
  // that stream has caught up as well.
  void record_stream(repage_stream stream) const {
    if (data_) detail::check(repage_record_stream(pool_->allocator(), data_, stream));
  }

  // Frees the memory now, as the destructor would. If this throws, the Block still owns it.
  void reset() {
    if (data_) detail::check(repage_free(pool_->allocator(), data_));
    forget();
  }

  // Frees the memory after the work now queued on `stream` instead. The caller must have ordered `stream`
  // after every use of the block.
  void reset_on(repage_stream stream) {
    if (data_) detail::check(repage_free_on(pool_->allocator(), data_, stream));
    forget();
  }

  // Gives up ownership without freeing. The caller must pass the result to repage_free, and keep the
  // allocator alive until then.
  [[nodiscard]] void* release() noexcept {
    void* data = data_;
    forget();
    return data;
  }

 private:
  friend class Pool;

  Block(std::shared_ptr<detail::PoolOwner> pool, const repage_request& request)
      : pool_(std::move(pool)), size_(request.size) {
    detail::check_request([&] { return repage_allocate_with(pool_->allocator(), &request, &data_); });
  }

  void swap(Block& other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
  }

  void forget() noexcept {
    data_ = nullptr;
    size_ = 0;
    pool_.reset();
  }

  std::shared_ptr<detail::PoolOwner> pool_;
  void* data_ = nullptr;
  std::size_t size_ = 0;
};

// Owns device memory that grows and shrinks without changing its address. Pool::make_buffer makes one.
//
// Resizing and the final free are ordered on the buffer's stream. The destructor does not pass that stream
// to the driver, so it may be destroyed first.
//
// Calls on one buffer must not overlap, except that one thread may prepare() while another calls resize().
class GrowableBuffer {
 public:
  GrowableBuffer() = default;
  GrowableBuffer(GrowableBuffer&& other) noexcept { swap(other); }
  GrowableBuffer& operator=(GrowableBuffer&& other) noexcept {
    GrowableBuffer(std::move(other)).swap(*this);
    return *this;
  }
  ~GrowableBuffer() { detail::report(repage_buffer_free(handle_)); }

  // The address is the same for the buffer's whole life.
  void* data() const noexcept { return handle_ ? repage_buffer_data(handle_) : nullptr; }
  std::size_t size() const noexcept { return handle_ ? repage_buffer_size(handle_) : 0; }

  // Keeps the contents up to the smaller of the old and new sizes. If this throws, the buffer is unchanged.
  void resize(std::size_t size) {
    detail::check_request([&] { return repage_buffer_resize(handle_, size, stream_); });
  }

  // Gets memory for the first `size` bytes ahead of need. A later resize() into them takes no lock and makes
  // no driver call.
  void prepare(std::size_t size) {
    detail::check_request([&] { return repage_buffer_prepare(handle_, size, stream_); });
  }

  // Moves the buffer to another stream. The caller must have ordered it after all the work on the old one.
  void set_stream(repage_stream stream) {
    if (handle_) detail::check(repage_buffer_set_stream(handle_, stream));
    stream_ = stream;
  }

 private:
  friend class Pool;

  GrowableBuffer(std::shared_ptr<detail::PoolOwner> pool, std::size_t max_size, repage_stream stream)
      : pool_(std::move(pool)), stream_(stream) {
    detail::check(repage_buffer_create(pool_->allocator(), pool_->handle(), max_size, &handle_));
  }

  void swap(GrowableBuffer& other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(handle_, other.handle_);
    std::swap(stream_, other.stream_);
  }

  std::shared_ptr<detail::PoolOwner> pool_;
  repage_buffer* handle_ = nullptr;
  repage_stream stream_ = nullptr;
};

}  // namespace v1
}  // namespace repage
