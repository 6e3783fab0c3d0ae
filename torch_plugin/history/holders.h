// Which lines of the program hold one device's live memory: now, and when there was most.
#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "../base/segments.h"
#include "source_lines.h"

namespace repage::adapter {

// Live blocks from one site. A null site stands for blocks whose allocation was not seen.
struct Holding {
  const Site* site = nullptr;
  size_t bytes = 0;
  size_t blocks = 0;

  Holding& operator+=(const Holding& other) {
    site = other.site;
    bytes += other.bytes;
    blocks += other.blocks;
    return *this;
  }
};

// Merges the holdings whose sites differ only in `through`. The largest comes first.
inline std::vector<Holding> summed_by_line(const std::vector<Holding>& holdings) {
  std::map<decltype(Line().key()), Holding> by_line;
  for (const Holding& held : holdings)
    by_line[(held.site != nullptr ? held.site->line : Line{}).key()] += held;
  std::vector<Holding> sums;
  sums.reserve(by_line.size());
  for (const auto& [line, sum] : by_line) sums.push_back(sum);
  std::ranges::stable_sort(sums, std::greater(), &Holding::bytes);
  return sums;
}

// The core calls remove() with its lock held, so nothing here may call the core while it holds `mutex_`.
class Holders {
 public:
  void add(void* pointer, size_t size, const Site* site) {
    const std::lock_guard lock(mutex_);
    Account& account = accounts_[site];
    if (!blocks_.try_emplace(pointer, Block{&account, size}).second) return;
    about_to_change(account) += {site, size, 1};
    live_ += size;
    if (live_ <= peak_) return;
    peak_ = live_;
    ++peaks_;
  }

  // The block at `from` is being replaced by an equal one.
  void hand_over(void* from, void* to) {
    const std::lock_guard lock(mutex_);
    if (auto block = blocks_.extract(from)) {
      block.key() = to;
      blocks_.insert(std::move(block));
    }
  }

  void remove(void* pointer) noexcept {
    const std::lock_guard lock(mutex_);
    const auto found = blocks_.find(pointer);
    if (found == blocks_.end()) return;
    Holding& held = about_to_change(*found->second.account);
    held.bytes -= found->second.size;
    held.blocks -= 1;
    live_ -= found->second.size;
    blocks_.erase(found);
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    blocks_.clear();
    accounts_.clear();
    live_ = peak_ = 0;
  }

  // The blocks that have memory now, which leaves out those of sleeping pools.
  std::vector<Holding> awake(repage_allocator* core) {
    std::unordered_map<const Site*, Holding> by_site;
    for_each_awake_block(core, [&](void* pointer, size_t bytes) {
      const std::lock_guard lock(mutex_);
      const auto found = blocks_.find(pointer);
      const Site* site = found != blocks_.end() ? found->second.account->now.site : nullptr;
      by_site[site] += {site, bytes, 1};
    });
    std::vector<Holding> holdings;
    holdings.reserve(by_site.size());
    for (const auto& [site, held] : by_site) holdings.push_back(held);
    return holdings;
  }

  std::vector<Holding> at_peak() {
    const std::lock_guard lock(mutex_);
    std::vector<Holding> holdings;
    for (const auto& [site, account] : accounts_) {
      const Holding& held = account.saved_for == peaks_ ? account.saved : account.now;
      if (held.blocks != 0) holdings.push_back(held);
    }
    return holdings;
  }

 private:
  // Copying every account at each new peak would be slow. Instead, each saves its own figures when it first
  // changes after a peak. One that has not changed since still has them.
  struct Account {
    Holding now;
    Holding saved;
    uint64_t saved_for = 0;  // a value of `peaks_`
  };
  struct Block {
    Account* account;
    size_t size;
  };

  Holding& about_to_change(Account& account) const noexcept {
    if (std::exchange(account.saved_for, peaks_) != peaks_) account.saved = account.now;
    return account.now;
  }

  std::mutex mutex_;
  std::unordered_map<void*, Block> blocks_;
  std::unordered_map<const Site*, Account> accounts_;
  size_t live_ = 0;
  size_t peak_ = 0;
  uint64_t peaks_ = 0;  // how often the peak has risen
};

}  // namespace repage::adapter
