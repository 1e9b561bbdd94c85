// SIMD types and operations that the geometry kernels use in addition to common/simd.h.
#pragma once

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#include "common/simd.h"

namespace randla {

constexpr int kDoubleLaneCount = kLaneCount / 2;
using Doubles = VectorOf<double, kDoubleLaneCount>::type;
using Uint64s = VectorOf<uint64_t, kDoubleLaneCount>::type;

// Returns a bit mask in which bit i is set if lane i of `comparison` is true.
template <int LaneCount = kLaneCount>
RANDLA_INLINE unsigned get_lane_mask(Ints<LaneCount> comparison) {
#if defined(__AVX512DQ__)
  if constexpr (LaneCount == 16) {
    return _mm512_movepi32_mask(__m512i(comparison));
  }
#endif
#if defined(__AVX2__)
  if constexpr (LaneCount == 8) {
    return _mm256_movemask_ps(__m256(comparison));
  }
#endif
#if defined(__SSE2__)
  if constexpr (LaneCount == 4) {
    return _mm_movemask_ps(__m128(comparison));
  }
#endif
  unsigned mask = 0;
  for (int lane = 0; lane < LaneCount; ++lane) {
    mask |= comparison[lane] & (1 << lane);
  }
  return mask;
}

}  // namespace randla
