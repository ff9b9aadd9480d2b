// The kernels for AVX2. Each build has a source of its own, so that their object files have different names.
#include "all.h"
