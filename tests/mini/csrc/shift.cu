__global__ void shift(int *values) {
#if __CUDA_ARCH__ == 800
  values[threadIdx.x] += 1;
#else
  values[threadIdx.x] += 2;
#endif
}
