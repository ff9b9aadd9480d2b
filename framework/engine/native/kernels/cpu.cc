// Which build of the kernels this processor can run. This file alone is compiled for every x86-64.

// The bits in the widest vector that is usable: 512, 256, or 0 without AVX2 and FMA.
extern "C" __attribute__((visibility("default"))) int vector_bits() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")
             ? 512
             : 256;
}
