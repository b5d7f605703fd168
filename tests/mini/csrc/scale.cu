#include "factors.h"

__global__ void scale(int *values) { values[threadIdx.x] *= FACTOR; }
