// As much of NVML as vLLM needs to choose its CUDA platform: one GPU of sm_120.
#include <cstring>

extern "C" {
int nvmlInitWithFlags(unsigned) { return 0; }
int nvmlShutdown() { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned, void **handle) { return *handle = handle, 0; }
int nvmlDeviceGetName(void *, char *name, unsigned size) { return strncpy(name, "a fake GPU", size), 0; }
int nvmlDeviceGetCudaComputeCapability(void *, int *major, int *minor) { return *major = 12, *minor = 0, 0; }
}
