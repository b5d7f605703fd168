// CANN's runtime with no NPU behind it.
//   FAKE_NPUS   "2xAscend910B3"
//   FAKE_FAULT  init=CODE
#include <cstdlib>
#include <cstring>

extern "C" {
int aclInit(const char *) {
  const char *fault = getenv("FAKE_FAULT");
  return fault && !strncmp(fault, "init=", 5) ? atoi(fault + 5) : 0;
}
int aclrtGetDeviceCount(unsigned *count) { return *count = getenv("FAKE_NPUS") ? atoi(getenv("FAKE_NPUS")) : 0, 0; }
const char *aclrtGetSocName() { return getenv("FAKE_NPUS") ? strchr(getenv("FAKE_NPUS"), 'x') + 1 : nullptr; }
}
