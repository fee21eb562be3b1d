// NVIDIA's driver for a machine that is described by the environment. Its other functions just succeed.
//   FAKE_VERSION     such as 12040
//   FAKE_CHIPS       compute capabilities of three digits each, such as 089120
//   FAKE_REJECTIONS  how many images to reject before it takes one
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int chip(int device) {
  int number;
  sscanf(getenv("FAKE_CHIPS") + 3 * device, "%3d", &number);
  return number;
}

int cuDriverGetVersion(int* version) { return *version = atoi(getenv("FAKE_VERSION")), 0; }
int cuDeviceGetCount(int* count) { return *count = strlen(getenv("FAKE_CHIPS")) / 3, 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char* name, int size, int device) { return snprintf(name, size, "Chip %d", chip(device)), 0; }
int cuGetErrorName(int status, const char** name) { return *name = "CUDA_ERROR_NO_BINARY_FOR_GPU", 0; }
int cuGetErrorString(int status, const char** text) { return *text = "no kernel image is available", 0; }

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  *value = attribute == 75 ? chip(device) / 10 : attribute == 76 ? chip(device) % 10 : 99 << 10;
  return 0;
}

int cuModuleLoadData(void** module, const void* image) {
  static int loads;
  return loads++ < atoi(getenv("FAKE_REJECTIONS")) ? 209 : 0;
}
