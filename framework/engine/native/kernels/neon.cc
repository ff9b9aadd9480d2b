// The kernels for NEON, which every 64-bit ARM processor has.
#include "all.h"
