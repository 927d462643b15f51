// What Python asks before it calls a kernel.
#include "matmul.h"

// Built for any x86 CPU, since it runs on those that lack the library's instructions.
GIS_ENTRY __attribute__((target("arch=x86-64"))) int gis_runs_here() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")
#ifdef __AVXVNNI__
         && __builtin_cpu_supports("avxvnni")
#endif
#ifdef __AVX512VNNI__
         && __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")
#endif
#ifdef __AVX512BF16__
         && __builtin_cpu_supports("avx512bf16")
#endif
      ;
}

GIS_ENTRY int gis_panel() { return gis::PANEL; }
