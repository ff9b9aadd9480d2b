// Every kernel, as one unit, since most of the time of compiling goes to XLA's headers.
#include "activations.cc"
#include "attention.cc"
#include "channels.cc"
#include "contraction.cc"
#include "copies.cc"
#include "finite.cc"
#include "pooling.cc"
#include "quantized.cc"
#include "recurrence.cc"
#include "rows.cc"
#include "tables.cc"
#include "tasks.cc"
#include "thin.cc"

extern "C" __attribute__((visibility("default"))) int lanes() { return framework::kLanes; }

// Whether bfloat16.h's product is the faster one here. Intel's processors have its instruction too, but gain nothing.
extern "C" __attribute__((visibility("default"))) int has_fast_bfloat16() {
#if defined(__AVX512F__)
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16");
#else
  return 0;
#endif
}
