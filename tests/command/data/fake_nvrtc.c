// NVRTC of the version MAJOR.MINOR, which knows that release's chips. Its other functions just succeed.
#include <string.h>

static const int CHIPS[] = {80, 86, 87, 89, 90, 100, 120, 103, 121};
static const int KNOWN = MAJOR > 12 || MINOR >= 9 ? 9 : MINOR >= 8 ? 7 : 5;

int nvrtcVersion(int* major, int* minor) { return *major = MAJOR, *minor = MINOR, 0; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = KNOWN, 0; }
int nvrtcGetSupportedArchs(int* chips) { return memcpy(chips, CHIPS, KNOWN * sizeof(int)), 0; }
