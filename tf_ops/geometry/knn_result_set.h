// The k nearest candidates found for each of kLaneCount queries, one query per SIMD lane.
//
// The 64-bit key of a candidate has its squared distance in the high word and its index in the low word. Compared as
// doubles, keys are in (distance, index) order, so a sorting network of minimum and maximum instructions sorts all
// lanes at once.
#pragma once

#include <limits>
#include <vector>

#include "geometry/simd.h"

namespace randla {

RANDLA_INLINE void compare_exchange(Doubles& a, Doubles& b) {
  const Doubles lower = min(a, b);
  b = max(a, b);
  a = lower;
}

// Merges the two sorted halves of the Size elements keys[0], keys[Stride], ... with Batcher's odd-even merge.
template <int Size, int Stride = 1>
RANDLA_INLINE void merge_sorted_halves(Doubles* keys) {
  if constexpr (Size == 2) {
    compare_exchange(keys[0], keys[Stride]);
  } else {
    merge_sorted_halves<Size / 2, 2 * Stride>(keys);
    merge_sorted_halves<Size / 2, 2 * Stride>(keys + Stride);
#pragma GCC unroll 8
    for (int i = 1; i < Size - 1; i += 2) {
      compare_exchange(keys[i * Stride], keys[(i + 1) * Stride]);
    }
  }
}

// Sorts `keys` (Size) with Batcher's odd-even merge sort. Precondition: Size is a power of two.
template <int Size>
RANDLA_INLINE void sort_keys(Doubles* keys) {
  if constexpr (Size > 1) {
    sort_keys<Size / 2>(keys);
    sort_keys<Size / 2>(keys + Size / 2);
    merge_sorted_halves<Size>(keys);
  }
}

class KnnResultSet {
 public:
  explicit KnnResultSet(int k) : k_(k), capacity_(round_up(k, kBlockSize)), keys_(2 * capacity_) {}

  // Resets the result set. It must be called before the first push of each search.
  void clear() {
    pushed_count_ = merged_count_ = 0;
    for (Doubles& keys : keys_) {
      keys = pack_key(broadcast<Floats<>>(kInfinity), 0, 0);
    }
    update_worst_result();
  }

  // Returns the mask of the lanes in which (distance, index) is less than the current k-th result.
  RANDLA_INLINE unsigned get_improvable_lanes(Floats<> distance, int32_t index) const {
    return get_lane_mask((distance < worst_distance_) | ((distance == worst_distance_) & (index < worst_index_)));
  }

  // Enqueues the candidates that get_candidate(i, distance, index) writes, and merges each complete block of them.
  //
  // Precondition: candidate_count <= 16.
  // Complexity: O(candidate_count + k).
  template <class GetCandidate>
  RANDLA_INLINE void push(int candidate_count, const GetCandidate& get_candidate) {
    const Floats<> worst_distance = worst_distance_;
    unsigned pushed_count = pushed_count_;
    for (int i = 0; i < candidate_count; ++i) {
      Floats<>& distance = queued_distances_[pushed_count % kQueueCapacity];
      get_candidate(i, distance, queued_indices_[pushed_count % kQueueCapacity]);
      pushed_count += get_lane_mask(distance <= worst_distance) != 0;
    }
    pushed_count_ = pushed_count;
    while (pushed_count_ - merged_count_ >= kBlockSize) {
      merge_block();
    }
  }

  // Merges the candidates that remain in the queue.
  void flush() {
    if (pushed_count_ == merged_count_) {
      return;
    }
    while (pushed_count_ - merged_count_ < kBlockSize) {
      queued_distances_[pushed_count_++ % kQueueCapacity] = broadcast<Floats<>>(kInfinity);
    }
    merge_block();
  }

  // Returns the point index of result `rank` in `lane`. Precondition: flush was called after the last push.
  int32_t get_index(int lane, int rank) const { return int32_t(Uint64s(get_keys(lane % 2)[rank])[lane / 2]); }

 private:
  static constexpr unsigned kBlockSize = 8;
  static constexpr unsigned kQueueCapacity = 32;
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();
  static constexpr uint64_t kHighWordMask = ~uint64_t(0) << 32;
  // Prevents the key of distance 0 from being subnormal. TensorFlow threads flush subnormal values to zero.
  static constexpr int32_t kKeyBias = 1 << 20;

  // Keys are twice as wide as distances, so even lanes (parity 0) and odd lanes (parity 1) have separate key arrays.
  Doubles* get_keys(int parity) { return &keys_[parity * capacity_]; }
  const Doubles* get_keys(int parity) const { return &keys_[parity * capacity_]; }

  static RANDLA_INLINE Doubles pack_key(Floats<> distance, int32_t index, int parity) {
    const Uint64s bits = Uint64s(Ints<>(distance) + kKeyBias);
    return Doubles((parity ? bits & kHighWordMask : bits << 32) | (Uint64s(broadcast<Ints<>>(index)) >> 32));
  }

  void update_worst_result() {
    const Uint64s even_keys = Uint64s(get_keys(0)[k_ - 1]);
    const Uint64s odd_keys = Uint64s(get_keys(1)[k_ - 1]);
    worst_distance_ = Floats<>(Ints<>(even_keys >> 32 | (odd_keys & kHighWordMask)) - kKeyBias);
    worst_index_ = Ints<>((even_keys & ~kHighWordMask) | odd_keys << 32);
  }

  void merge_block() {
#pragma GCC unroll 2
    for (int parity : {0, 1}) {
      Doubles keys[2 * kBlockSize];
      for (unsigned i = 0, queue_offset = merged_count_ % kQueueCapacity; i < kBlockSize; ++i) {
        keys[i] = pack_key(queued_distances_[queue_offset + i], queued_indices_[queue_offset + i], parity);
      }
      sort_keys<kBlockSize>(keys);
      // Insertion by blocks: merge the new keys with each stored block, from the last filled block to the first. Each
      // step stores the larger half and continues with the smaller half.
      Doubles* const sorted_keys = get_keys(parity);
      Doubles* block = sorted_keys + std::min(merged_count_, capacity_);
      for (; block != sorted_keys; block -= kBlockSize) {
        for (unsigned i = 0; i < kBlockSize; ++i) {
          keys[kBlockSize + i] = (block - kBlockSize)[i];
        }
        if (block == sorted_keys + capacity_) {
          // A separate call lets the compiler eliminate the upper half, which is discarded here.
          merge_sorted_halves<2 * kBlockSize>(keys);
        } else {
          merge_sorted_halves<2 * kBlockSize>(keys);
          for (unsigned i = 0; i < kBlockSize; ++i) {
            block[i] = keys[kBlockSize + i];
          }
        }
      }
      for (unsigned i = 0; i < kBlockSize; ++i) {
        sorted_keys[i] = keys[i];
      }
    }
    merged_count_ += kBlockSize;
    update_worst_result();
  }

  unsigned k_;
  unsigned capacity_;
  unsigned pushed_count_;
  unsigned merged_count_;
  std::vector<Doubles> keys_;
  Floats<> worst_distance_;
  Floats<> queued_distances_[kQueueCapacity];
  Ints<> worst_index_;
  int32_t queued_indices_[kQueueCapacity] = {};
};

}  // namespace randla
