// Portable SIMD types based on compiler vector extensions, so that one source compiles for every instruction set.
#pragma once

#include <cstdint>
#include <cstring>

namespace randla {

// The number of floats in a vector register. RANDLA_LANES overrides it, to test the code of a wide variant on a
// processor with narrower registers.
#if defined(RANDLA_LANES)
constexpr int kLaneCount = RANDLA_LANES;
#elif defined(__AVX512F__)
constexpr int kLaneCount = 16;
#elif defined(__AVX2__)
constexpr int kLaneCount = 8;
#else
constexpr int kLaneCount = 4;
#endif

template <class T, int LaneCount>
struct VectorOf {
  typedef T type __attribute__((vector_size(LaneCount * sizeof(T))));
};
template <int LaneCount = kLaneCount>
using Floats = typename VectorOf<float, LaneCount>::type;
template <int LaneCount = kLaneCount>
using Ints = typename VectorOf<int32_t, LaneCount>::type;

#define RANDLA_INLINE inline __attribute__((always_inline))

// load and store accept addresses that are not vector-aligned.
template <class Vector, class T>
RANDLA_INLINE Vector load(const T* source) {
  typedef Vector Unaligned __attribute__((aligned(4)));
  return *reinterpret_cast<const Unaligned*>(source);
}

template <class Vector, class T>
RANDLA_INLINE void store(T* destination, Vector value) {
  typedef Vector Unaligned __attribute__((aligned(4)));
  *reinterpret_cast<Unaligned*>(destination) = value;
}

// Returns a vector with `value` in every lane. x - 0 equals x for every x, so the compiler emits only a broadcast.
template <class Vector, class T>
RANDLA_INLINE Vector broadcast(T value) {
  return value - Vector{};
}

template <class Vector>
RANDLA_INLINE Vector max(Vector a, Vector b) {
  return a > b ? a : b;
}

template <class Vector>
RANDLA_INLINE Vector min(Vector a, Vector b) {
  return a < b ? a : b;
}

constexpr int64_t round_up(int64_t value, int64_t multiple) { return (value + multiple - 1) / multiple * multiple; }

}  // namespace randla
