// A stable, parallel least-significant-digit radix sort of unsigned integers.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "common/thread_pool.h"

namespace randla {

inline int get_bit_width(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

// Sorts `keys` (key_count) by bits [low_bit, low_bit + bit_count). It may replace `keys` with another buffer.
//
// Precondition: key_count < 2^32; the bit range is within Key. The last digit can extend past the range, so higher bits
// must be zero.
// Complexity: O(key_count) time for each of ceil(bit_count / 11) passes, and O(key_count) memory.
template <class Key>
void radix_sort(const ThreadPool& thread_pool, std::shared_ptr<Key[]>& keys, int64_t key_count, int low_bit,
                int bit_count) {
  constexpr int kMaxDigitBits = 11;  // Wider digits have more buckets than fit in the L1 cache.
  if (!bit_count) {
    return;
  }
  const int pass_count = (bit_count + kMaxDigitBits - 1) / kMaxDigitBits;
  const int digit_bits = (bit_count + pass_count - 1) / pass_count;
  const int64_t bucket_count = 1 << digit_bits;
  const int64_t chunk_count = thread_pool.get_chunk_count(key_count, 1 << 15);
  std::shared_ptr<Key[]> sorted_keys = thread_pool.allocate_array<Key>(key_count);
  for (int pass = 0; pass < pass_count; ++pass) {
    std::vector<uint32_t> bucket_offsets(chunk_count * bucket_count);
    const auto for_each_key = [&](const auto& visit) {
      thread_pool.parallel_for(chunk_count, [&](int64_t chunk_index) {
        const Range range = get_chunk_range(key_count, chunk_count, chunk_index);
        const int shift = low_bit + pass * digit_bits;
        const uint64_t mask = bucket_count - 1;
        uint32_t* chunk_offsets = &bucket_offsets[chunk_index * bucket_count];
        const Key* source = keys.get();
        for (int64_t i = range.begin; i < range.end; ++i) {
          visit(source[i], chunk_offsets[uint64_t(source[i] >> shift) & mask]);
        }
      });
    };
    for_each_key([](Key, uint32_t& count) { ++count; });
    uint32_t next_offset = 0;
    for (int64_t bucket = 0; bucket < bucket_count; ++bucket) {
      for (int64_t chunk_index = 0; chunk_index < chunk_count; ++chunk_index) {
        const uint32_t count = std::exchange(bucket_offsets[chunk_index * bucket_count + bucket], next_offset);
        next_offset += count;
      }
    }
    for_each_key([destination = sorted_keys.get()](Key key, uint32_t& offset) { destination[offset++] = key; });
    keys.swap(sorted_keys);
  }
}

}  // namespace randla
