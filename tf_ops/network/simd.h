// SIMD operations on vectors of channels.
#pragma once

#include <type_traits>
#include <utility>

#include "common/simd.h"

#ifdef __AVX512F__
#include <immintrin.h>
#endif

namespace randla {

// Calls body(lane_count) with the largest supported lane count that divides `width`, as a compile-time constant.
template <int LaneCount = kLaneCount, class Body>
void dispatch_lane_count(int64_t width, const Body& body) {
  if constexpr (LaneCount > 1) {
    if (width % LaneCount) {
      return dispatch_lane_count<(LaneCount > 4 ? LaneCount / 2 : 1)>(width, body);
    }
  }
  body(std::integral_constant<int, LaneCount>{});
}

// Precondition: `slope` is in (0, 1].
template <class Vector>
RANDLA_INLINE Vector leaky_relu(Vector x, float slope) {
  return max(x, x * slope);
}

// Returns the gradient at the input of the leaky ReLU. `activation` is its input or its output; only the sign is used.
template <class Vector>
RANDLA_INLINE Vector compute_leaky_relu_gradient(Vector gradient, Vector activation, float slope) {
  return activation > 0 ? gradient : gradient * slope;
}

template <class Vector>
RANDLA_INLINE void accumulate(float* destination, Vector value) {
  store(destination, load<Vector>(destination) + value);
}

// Returns {a[FirstLane], b[FirstLane], a[FirstLane + 1], b[FirstLane + 1], ...}.
template <int FirstLane, class Vector, size_t... Lane>
RANDLA_INLINE Vector interleave_lanes(Vector a, Vector b, std::index_sequence<Lane...>) {
  return Vector{(Lane % 2 ? b : a)[FirstLane + Lane / 2]...};
}

// Writes the transpose of a LaneCount x LaneCount tile, multiplied by `scale`. Each interleaving pass rotates the
// element index by one bit.
template <int LaneCount>
RANDLA_INLINE void transpose_tile(const float* source, int64_t source_stride, float scale, float* destination,
                                  int64_t destination_stride) {
  Floats<LaneCount> rows[LaneCount];
  Floats<LaneCount> interleaved_rows[LaneCount];
  for (int row_index = 0; row_index < LaneCount; ++row_index) {
    rows[row_index] = load<Floats<LaneCount>>(source + row_index * source_stride) * scale;
  }
#pragma GCC unroll 4
  for (int bit = 1; bit < LaneCount; bit *= 2) {
    for (int row_index = 0; row_index < LaneCount / 2; ++row_index) {
      interleaved_rows[2 * row_index] =
          interleave_lanes<0>(rows[row_index], rows[row_index + LaneCount / 2], std::make_index_sequence<LaneCount>());
      interleaved_rows[2 * row_index + 1] = interleave_lanes<LaneCount / 2>(
          rows[row_index], rows[row_index + LaneCount / 2], std::make_index_sequence<LaneCount>());
    }
    for (int row_index = 0; row_index < LaneCount; ++row_index) {
      rows[row_index] = interleaved_rows[row_index];
    }
  }
  for (int row_index = 0; row_index < LaneCount; ++row_index) {
    store(destination + row_index * destination_stride, rows[row_index]);
  }
}

// Approximates 2^x with a relative error of 2e-7. Precondition: |x| <= 0.5.
template <class Vector>
RANDLA_INLINE Vector compute_exp2_polynomial(Vector x) {
  return ((((0.001326697f * x + 0.0096754597f) * x + 0.055507426f) * x + 0.24022122f) * x + 0.69314695f) * x +
         1.0000001f;
}

// Approximates 2^x. Precondition: x <= 0.
template <class Vector>
RANDLA_INLINE Vector compute_exp2_nonpositive(Vector x) {
  using IntVector = Ints<sizeof(Vector) / sizeof(float)>;
  // Adding 1.5 * 2^23 rounds x to an integer, which is stored in the low mantissa bits. 127 is the exponent bias.
  constexpr float kRoundingOffset = 12582912.0f + 127.0f;
  x = max(broadcast<Vector>(-100.0f), x);
  const Vector shifted = x + kRoundingOffset;
  return compute_exp2_polynomial(x - (shifted - kRoundingOffset)) * (Vector)((IntVector)shifted << 23);
}

#ifdef __AVX512F__
RANDLA_INLINE Floats<16> compute_exp2_nonpositive(Floats<16> x) {
  const Floats<16> integer_part = _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
  return _mm512_scalef_ps(compute_exp2_polynomial(x - integer_part), integer_part);
}

// Conversions between one 16-lane vector and two 8-lane vectors. Without AVX-512 they are declared but never called.
constexpr int kHalfLaneCount = 8;
RANDLA_INLINE Floats<16> concatenate_halves(Floats<8> a, Floats<8> b) {
  return _mm512_insertf32x8(_mm512_castps256_ps512(a), b, 1);
}
RANDLA_INLINE Floats<8> get_low_half(Floats<16> x) { return _mm512_castps512_ps256(x); }
RANDLA_INLINE Floats<8> get_high_half(Floats<16> x) { return _mm512_extractf32x8_ps(x, 1); }
#else
constexpr int kHalfLaneCount = 0;
template <class Vector>
Vector concatenate_halves(Vector, Vector);
template <class Vector>
Vector get_low_half(Vector);
template <class Vector>
Vector get_high_half(Vector);
#endif

}  // namespace randla
