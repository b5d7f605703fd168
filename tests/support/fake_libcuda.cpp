// A CUDA driver with no GPU behind it. It loads a fat binary by CUDA's rules, and shares no code with kiln.
//   FAKE_GPUS   "NVIDIA H100=90,NVIDIA L4=89". Unset, it is BUILT_IN_GPUS
//   FAKE_CUDA   the newest CUDA that it knows, as 12090
//   FAKE_FAULT  init=CODE, init-hang, load-segfault, load-hang, slow-ptx or lazy
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <string>
#include <vector>

namespace {
struct Gpu {
  std::string name;
  int arch;
};

std::string setting(const char *name, const char *otherwise = "") { return getenv(name) ? getenv(name) : otherwise; }
bool fault(const char *name) { return setting("FAKE_FAULT") == name; }
// From glibc 2.38, stoi and sscanf need symbols that the Debian 12 of the tests' images lacks.
int number(const std::string &text) {
  int value = 0;
  std::istringstream(text) >> value;
  return value;
}

int cuda() { return number(setting("FAKE_CUDA", "13000")); }

std::vector<std::string> split(const std::string &text) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, ',');) parts.push_back(part);
  return parts;
}

std::vector<Gpu> gpus() {
  std::vector<Gpu> all, visible;
  for (auto &each : split(setting("FAKE_GPUS", BUILT_IN_GPUS)))
    all.push_back({each.substr(0, each.find('=')), number(each.substr(each.find('=') + 1))});
  if (!getenv("CUDA_VISIBLE_DEVICES")) return all;
  for (auto &index : split(setting("CUDA_VISIBLE_DEVICES"))) visible.push_back(all.at(number(index)));
  return visible;
}

template <class T> T at(const char *place) {
  T value;
  memcpy(&value, place, sizeof value);
  return value;
}

int newest_ptx() { return cuda() >= 13000 ? 90 : cuda() >= 12090 ? 88 : cuda() >= 12080 ? 87 : 80; }
bool eager() { return setting("CUDA_MODULE_LOADING") == "EAGER" && !fault("lazy"); }
thread_local void *current;
}  // namespace

extern "C" {
int cuInit(unsigned) {
  if (fault("init-hang")) pause();
  if (setting("FAKE_FAULT").rfind("init=", 0) == 0) return number(setting("FAKE_FAULT").substr(5));
  return gpus().empty() ? 100 : 0;
}
int cuGetErrorString(int code, const char **text) {
  *text = code == 209 ? "no kernel image is available for execution on the device" : "an error";
  return 0;
}
int cuDriverGetVersion(int *version) { return *version = cuda(), 0; }
int cuDeviceGetCount(int *count) { return *count = gpus().size(), 0; }
int cuDeviceGet(int *device, int index) { return *device = index, 0; }
int cuDeviceGetName(char *name, int size, int device) { return snprintf(name, size, "%s", gpus().at(device).name.c_str()), 0; }
int cuDeviceGetAttribute(int *value, int key, int device) {
  int arch = gpus().at(device).arch;
  return *value = key == 75 ? arch / 10 : key == 76 ? arch % 10 : key == 20 && fault("exclusive") ? 3 : 0, 0;
}
int cuModuleGetLoadingMode(int *mode) { return *mode = eager() ? 1 : 2, 0; }
int cuDevicePrimaryCtxRetain(void **context, int) { return *context = context, 0; }
int cuCtxSetCurrent(void *context) { return current = context, 0; }
int cuModuleUnload(void *) { return 0; }
// vLLM's _C does not import without these. 801 is "not supported".
int cuPointerGetAttribute() { return 801; }
int cuTensorMapEncodeTiled() { return 801; }

int cuModuleLoadData(void **, const char *image) {
  if (!current) return 201;
  if (fault("load-segfault")) raise(SIGSEGV);
  if (fault("load-hang")) pause();
  if (at<uint32_t>(image) != 0xba55ed50) return 200;
  int device = gpus().at(0).arch, answer = 209;
  const char *entry = image + at<uint16_t>(image + 6), *end = entry + at<uint64_t>(image + 8);
  for (; entry < end; entry += at<uint32_t>(entry + 4) + at<uint64_t>(entry + 8)) {
    bool is_ptx = at<uint16_t>(entry) == 1;
    int arch = at<uint32_t>(entry + 28), isa = at<uint16_t>(entry + 26) * 10 + at<uint16_t>(entry + 24);
    uint64_t flags = at<uint64_t>(entry + 40);
    bool one_chip = flags & 0x100000, one_family = !is_ptx || flags & 0x200000;
    if (one_chip ? arch != device : arch > device || (one_family && arch / 10 != device / 10)) continue;
    if (!is_ptx) return 0;
    if (answer) answer = isa > newest_ptx() ? 222 : 0;
  }
  if (static int compiled; !answer && fault("slow-ptx") && compiled++) pause();
  return answer;
}
}
