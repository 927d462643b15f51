// Vectors, and the few instructions that differ between x86 CPUs. setup.py builds one library for each kind.
#pragma once

#include <immintrin.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

// Every argument of an entry point is an address, an int64_t or a double.
#define GIS_ENTRY extern "C" __attribute__((visibility("default")))

namespace gis {

#ifdef __AVX512F__
constexpr int LANES = 16;
#else
constexpr int LANES = 8;
#endif

using Floats = float __attribute__((vector_size(4 * LANES)));
using Ints = int32_t __attribute__((vector_size(4 * LANES)));

// What tensors hold.
#ifdef __AVX512BF16__
using Element = uint16_t;
#else
using Element = float;
#endif
constexpr int ELEMENTS_IN_WORD = 4 / sizeof(Element);

constexpr int64_t count_parts(int64_t size, int64_t part) { return (size + part - 1) / part; }

template <typename T>
inline T read(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
inline void write(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// Subtracting zero, unlike adding it, costs no instruction.
inline Floats splat(float value) { return value - Floats{}; }
inline Floats load(const float* from) { return read<Floats>(from); }
inline void store(float* to, Floats values) { write(to, values); }

#ifdef __AVX512BF16__
inline Floats load(const uint16_t* from) { return Floats(Ints(_mm512_cvtepu16_epi32(read<__m256i>(from))) << 16); }
inline void store(uint16_t* to, Floats values) { write(to, _mm512_cvtneps_pbh(values)); }
#endif

#ifdef __AVX512F__
inline Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
inline Floats smaller(Floats a, Floats b) { return _mm512_min_ps(a, b); }
inline void store_bytes(uint8_t* to, Floats values) { write(to, _mm512_cvtusepi32_epi8(_mm512_cvtps_epi32(values))); }
#else
inline Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline Floats smaller(Floats a, Floats b) { return _mm256_min_ps(a, b); }
inline void store_bytes(uint8_t* to, Floats values) {
  const __m256i whole = _mm256_cvtps_epi32(values);
  const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
  write(to, _mm_cvtsi128_si64(_mm_packus_epi16(halves, halves)));
}
#endif

inline Floats plus(Floats a, Floats b) { return a + b; }

template <Floats (*combine)(Floats, Floats)>
inline float across(Floats values) {
#ifdef __AVX512F__
  values = combine(values, _mm512_shuffle_f32x4(values, values, 0x4e));
  values = combine(values, _mm512_shuffle_f32x4(values, values, 0xb1));
  values = combine(values, _mm512_permute_ps(values, 0x4e));
  return combine(values, _mm512_permute_ps(values, 0xb1))[0];
#else
  values = combine(values, _mm256_permute2f128_ps(values, values, 1));
  values = combine(values, _mm256_permute_ps(values, 0x4e));
  return combine(values, _mm256_permute_ps(values, 0xb1))[0];
#endif
}

// Each kind of matmul sums the values that share a 32-bit word, lane by lane.
struct ElementMatmul {
  using Sums = Floats;
  static Floats add(Floats sums, Ints left, Ints right) {
#ifdef __AVX512BF16__
    return _mm512_dpbf16_ps(sums, __m512bh(left), __m512bh(right));
#else
    return sums + Floats(left) * Floats(right);
#endif
  }
};

// Unsigned bytes on the left, signed ones on the right.
struct ByteMatmul {
  using Sums = Ints;
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
  static constexpr float TOP = 255;
  static Ints add(Ints sums, Ints left, Ints right) {
    // Given the intrinsic, GCC copies every sum to another register and back.
#ifdef __AVX512VNNI__
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(left), "x"(right));
#endif
    return sums;
  }
#else
  static constexpr float TOP = 127;  // or a pair's sum could overflow its 16 bits
  static Ints add(Ints sums, Ints left, Ints right) {
    return sums + Ints(_mm256_madd_epi16(_mm256_maddubs_epi16(__m256i(left), __m256i(right)), _mm256_set1_epi16(1)));
  }
#endif
};

// 2 ** x for x <= 0, as exactly as an Element holds it. It is 0 well before products would turn subnormal.
inline Floats power_of_two(Floats x) {
  constexpr float ROUNDER = 3 << 22;  // adding it leaves a whole number in the low bits
  const Floats whole = x + ROUNDER, part = x - (whole - ROUNDER);
  const Floats power =
      ELEMENTS_IN_WORD == 2
          ? 1 + part * (0.69328293f + part * (0.24221096f + part * 0.05500892f))
          : 1 + part * (0.69314698f +
                        part * (0.24022242f + part * (0.05550734f + part * (0.00967151f + part * 0.00132647f))));
  using Bits = uint32_t __attribute__((vector_size(4 * LANES)));
  return x < -60 ? Floats{} : Floats(Bits(power) + (Bits(whole) << 23));
}

// Within 2e-4 of x * Phi(x): a minimax polynomial that reaches exactly 0 and 1 at -4 and 4.
inline Floats gelu(Floats x) {
  x = larger(splat(-4), x);
  const Floats held = smaller(splat(4), x), square = held * held;
  Floats sum = splat(2.25885845e-8f);
  for (float c : {-1.58884915e-6f, 4.77643946e-5f, -8.1219328e-4f, 8.7637247e-3f, -6.45545028e-2f, 0.397870354f}) {
    sum = sum * square + c;
  }
  return x * (0.5f + held * sum);
}

// Aligned memory that only grows. Kept for each thread, it spares every call an allocation.
class Scratch {
 public:
  template <typename T>
  T* hold(int64_t count) {
    lines_.resize(std::max<size_t>(lines_.size(), count_parts(count * sizeof(T), sizeof(Line))));
    return reinterpret_cast<T*>(lines_.data());
  }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };
  std::vector<Line> lines_;
};

}  // namespace gis
