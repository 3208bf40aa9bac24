// An OpenCL driver that can only list devices. -D options say which, or how it goes wrong.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct { void **dispatch; } Object;

static void *dispatch[256];
static Object platform = {dispatch}, devices[4] = {{dispatch}, {dispatch}, {dispatch}, {dispatch}};

static int give(const void *value, size_t size, size_t room, void *out, size_t *size_out) {
    if (size_out) *size_out = size;
    if (out && room < size) return -30;
    if (out) memcpy(out, value, size);
    return 0;
}

#define TEXT(text) return give(text, strlen(text) + 1, room, out, size)
#define VALUES(T, ...) return give((T[]){__VA_ARGS__}, sizeof (T[]){__VA_ARGS__}, room, out, size)

static int platform_info(Object *self, unsigned key, size_t room, void *out, size_t *size) {
    switch (key) {
    case 0x0901: TEXT("OpenCL 1.2 fake");
    case 0x0904: TEXT("cl_khr_icd");
    default: TEXT(NAME);
    }
}

static int device_ids(Object *self, uint64_t type, unsigned room, Object **out, unsigned *count) {
#ifdef CRASH
    fputs("assertion failed", stderr);
    abort();
#endif
#ifdef HANG
    for (;;) pause();
#endif
    puts("chatter on standard output");
    fflush(stdout);
    if (count) *count = DEVICES;
    for (unsigned i = 0; out && i < DEVICES && i < room; i++) out[i] = &devices[i];
    return DEVICES ? 0 : -1;
}

static int device_info(Object *self, unsigned key, size_t room, void *out, size_t *size) {
    switch (key) {
    case 0x1000: VALUES(uint64_t, 4);
    case 0x1001: VALUES(uint32_t, VENDOR);
    case 0x100D: VALUES(uint32_t, BITS);
    case 0x1027: case 0x1028: VALUES(uint32_t, 1);
    case 0x102B: TEXT(NAME " GPU");
    case 0x102D: TEXT("1.0");
    case 0x102F: TEXT("OpenCL 1.2 fake");
    case 0x106A: VALUES(uint8_t, NAME[0], self - devices, [15] = 1);
    case 0x410F: VALUES(uint32_t, 0, 0xF0 + (self - devices), 0, 0);
    default: return -30;
    }
}

static int platform_ids(unsigned room, Object **out, unsigned *count) {
    dispatch[1] = platform_info, dispatch[2] = device_ids, dispatch[3] = device_info;
    if (count) *count = 1;
    if (out) *out = &platform;
    return 0;
}

void *clGetExtensionFunctionAddress(const char *name) {
    if (!strcmp(name, "clIcdGetPlatformIDsKHR")) return platform_ids;
    return strcmp(name, "clGetPlatformInfo") ? NULL : (void *)platform_info;
}
