// The kernels for AVX-512.
#include "all.h"
