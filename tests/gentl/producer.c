/* A GenTL producer with one camera, whose frames come from a shared-memory camera file (docs/reference/cameras.md).
 *
 * It has the quirks reported of Hikrobot's: error text that is not UTF-8, and ports with no description.
 * The camera's features are plain registers, which producer.py describes; `features.h` gives their order.
 * It vanishes while its source's pulse stands, and a camera that was open then stays dead.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "features.h"

enum {
    OK = 0, NOT_IMPLEMENTED = -1003, IN_USE = -1004, DENIED = -1005, INVALID_ID = -1007, IO = -1010,
    TIMEOUT = -1011, NOT_AVAILABLE = -1014, INVALID_ADDRESS = -1015, TOO_SMALL = -1016, EXHAUSTED = -1020
};
enum { STRING = 1, INT32 = 5, UINT32 = 6, UINT64 = 8, PTR = 10, BOOL8 = 11, SIZET = 12 };
enum { MOST_BUFFERS = 1024, XML_ADDRESS = 0x10000, BAYER_RG12_PACKED = 0x010C002B };
#define TICKS_PER_S 69400000.0 /* the rig's */
#define SILENCE_S 0.5

typedef struct {
    char magic[8], serial[32], format[16];
    uint64_t width, rows, slots;
    volatile uint64_t published, pulse;
    volatile double wanted[5], applied[5];
} Source;

typedef struct {
    volatile uint64_t index, number, ticks;
    uint8_t pixels[];
} Slot;

typedef struct {
    uint8_t *bytes;
    void *user;
    size_t size, filled, rows;
    uint64_t id, ticks;
    bool is_incomplete;
} Buffer;

typedef struct {
    Buffer *items[MOST_BUFFERS];
    size_t first, count;
} Queue;

typedef union {
    int64_t whole;
    double real;
} Register;

static char system_, interface_, device_, remote_, stream_, event_; /* their addresses are the handles */
static Source *source;
static size_t source_size;
static int source_file = -1, last_error;
static bool is_open, is_dead;
static volatile bool is_grabbing;
static double pulsed;
static uint64_t pulse, underruns, delivered, own_ids;
static Register registers[REGISTERS];
static Queue empty, full;
static pthread_t grabber;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t filled = PTHREAD_COND_INITIALIZER;
#define WHOLE(name) registers[name].whole

/* ---- Plumbing ---- */

static int fail(int error) { return last_error = error; }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int give(int kind, const void *value, size_t size, int32_t *type, void *to, size_t *room) {
    if (type) *type = kind;
    if (to && *room < size) return fail(TOO_SMALL);
    if (to) memcpy(to, value, size);
    *room = size;
    return OK;
}
#define INFO int32_t *type, void *to, size_t *room
#define TEXT(value) give(STRING, value, strlen(value) + 1, type, to, room)
#define NUMBER(kind, c_type, value) give(kind, &(c_type){value}, sizeof(c_type), type, to, room)
#define SIZE(value) NUMBER(SIZET, size_t, value)
#define COUNT(value) NUMBER(UINT64, uint64_t, value)
#define FLAG(value) NUMBER(BOOL8, uint8_t, value)
#define NAME(value) give(STRING, value, strlen(value) + 1, NULL, to, room)

static void push(Queue *queue, Buffer *buffer) {
    queue->items[(queue->first + queue->count++) % MOST_BUFFERS] = buffer;
}

static Buffer *pop(Queue *queue) {
    if (!queue->count) return NULL;
    queue->count--;
    return queue->items[queue->first++ % MOST_BUFFERS];
}

/* ---- The source ---- */

static bool is_alive(void) {
    if (source->pulse != pulse) pulse = source->pulse, pulsed = now();
    else if (now() - pulsed > SILENCE_S) is_dead = true;
    return !is_dead;
}

static void detach(void) {
    if (source) munmap(source, source_size), close(source_file);
    source = NULL;
}

static void attach(void) {
    struct stat file;
    const char *path = getenv("PILLGATE_TEST_SOURCE");
    detach();
    if ((source_file = open(path ? path : "", O_RDWR)) < 0 || fstat(source_file, &file)) return;
    source = mmap(NULL, source_size = file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, source_file, 0);
    is_dead = false, pulse = source->pulse, pulsed = now();
    for (uint64_t first = pulse; is_alive() && pulse == first;) usleep(1000);
    if (is_dead) detach();
}

static size_t stride(void) {
    return WHOLE(Width) * (WHOLE(PixelFormat) >> 16 & 0xFF) / 8 + WHOLE(TestPadding);
}

static void fill(Buffer *buffer, const Slot *slot) {
    size_t width = WHOLE(Width);
    for (size_t row = 0; row < buffer->rows; row++) {
        const uint8_t *from = slot->pixels + (row + WHOLE(OffsetY)) * source->width + WHOLE(OffsetX);
        uint8_t *to = buffer->bytes + row * stride();
        if (WHOLE(PixelFormat) != BAYER_RG12_PACKED) {
            memcpy(to, from, width);
            continue;
        }
        for (size_t at = 0; at < width; at += 2) *to++ = from[at], *to++ = 0x55, *to++ = from[at + 1];
    }
    buffer->filled = buffer->rows * stride();
}

static bool strikes(int every, uint64_t number) { return WHOLE(every) && number % WHOLE(every) == 0; }

static uint64_t wrapped(uint64_t ticks) { return WHOLE(TestTickModulus) ? ticks % WHOLE(TestTickModulus) : ticks; }

static void deliver(uint64_t index) {
    size_t slot_size = sizeof(Slot) + source->rows * source->width;
    const Slot *slot = (const Slot *)((char *)source + 256 + index % source->slots * slot_size);
    uint64_t number = slot->number;
    if (strikes(TestDropEvery, number)) return;
    pthread_mutex_lock(&lock);
    Buffer *buffer = pop(&empty);
    underruns += !buffer;
    pthread_mutex_unlock(&lock);
    if (!buffer) return;
    buffer->id = WHOLE(TestHideGaps) ? ++own_ids : number;
    buffer->ticks = wrapped(slot->ticks);
    buffer->rows = WHOLE(Height) / (1 + strikes(TestShortEvery, number));
    fill(buffer, slot);
    buffer->is_incomplete = slot->index != index + 1 || strikes(TestIncompleteEvery, number);
    pthread_mutex_lock(&lock);
    push(&full, buffer);
    pthread_cond_signal(&filled);
    pthread_mutex_unlock(&lock);
}

static void *grab(void *first) {
    for (uint64_t next = (uintptr_t)first; is_grabbing;) {
        if (is_alive() && source->published > next) deliver(next++);
        else usleep(200);
    }
    return NULL;
}

static int start_camera(void) {
    double wanted[5] = {registers[ExposureTime].real, registers[Gain].real};
    for (int colour = 0; colour < 3; colour++) wanted[2 + colour] = WHOLE(BalanceRatio + colour) / 1024.0;
    for (int at = 0; at < 5; at++) source->wanted[at] = wanted[at];
    while (memcmp((void *)source->applied, wanted, sizeof wanted)) {
        if (!is_alive()) return fail(IO);
        usleep(1000);
    }
    is_grabbing = true;
    return pthread_create(&grabber, NULL, grab, (void *)(uintptr_t)source->published) ? fail(EXHAUSTED) : OK;
}

static int stop_camera(void) {
    if (is_grabbing) is_grabbing = false, pthread_join(grabber, NULL);
    return OK;
}

/* ---- The library, system and interface ---- */

int GCInitLib(void) { return OK; }
int GCCloseLib(void) { return stop_camera(), detach(), is_open = false, OK; }

int GCGetLastError(int32_t *error, char *to, size_t *room) {
    *error = last_error;
    return NAME("\xb2\xd9\xd7\xf7\xca\xa7\xb0\xdc"); /* GBK */
}

int GCGetInfo(int32_t what, INFO) {
    if (what == 4) return TEXT("U3V");
    if (what <= 7) return TEXT("pillgate test producer");
    if (what == 8) return NUMBER(INT32, int32_t, 0);
    return what <= 10 ? NUMBER(UINT32, uint32_t, what == 9 ? 1 : 5) : fail(NOT_IMPLEMENTED);
}

int TLOpen(void **system) { return *system = &system_, OK; }
int TLClose(void *system) { return OK; }
int TLGetInfo(void *system, int32_t what, INFO) { return GCGetInfo(what, type, to, room); }
int TLUpdateInterfaceList(void *system, uint8_t *changed, uint64_t ms) { return OK; }
int TLGetNumInterfaces(void *system, uint32_t *count) { return *count = 1, OK; }
int TLGetInterfaceID(void *system, uint32_t index, char *to, size_t *room) { return NAME("usb"); }
int TLOpenInterface(void *system, const char *id, void **interface) { return *interface = &interface_, OK; }
int IFGetInfo(void *interface, int32_t what, INFO) { return what == 2 ? TEXT("U3V") : TEXT("usb"); }
int TLGetInterfaceInfo(void *system, const char *id, int32_t what, INFO) { return IFGetInfo(0, what, type, to, room); }
int IFClose(void *interface) { return OK; }
int IFGetNumDevices(void *interface, uint32_t *count) { return *count = source != NULL, OK; }
int IFGetDeviceID(void *interface, uint32_t index, char *to, size_t *room) { return NAME("camera"); }

int IFUpdateDeviceList(void *interface, uint8_t *changed, uint64_t ms) {
    if (!is_open) attach();
    return OK;
}

/* ---- The device ---- */

static bool take_source(void) { return !flock(source_file, LOCK_EX | LOCK_NB); }

int DevGetInfo(void *device, int32_t what, INFO) {
    switch (what) {
    case 0: return TEXT("camera");
    case 1: return TEXT("pillgate tests");
    case 2: case 4: return TEXT(MODEL);
    case 3: return TEXT("U3V");
    case 5: return NUMBER(INT32, int32_t, is_open ? 5 : take_source() && !flock(source_file, LOCK_UN) ? 1 : 4);
    case 7: return TEXT(source->serial);
    case 9: return COUNT(100000000); /* not the true rate */
    default: return fail(NOT_AVAILABLE);
    }
}

int IFGetDeviceInfo(void *interface, const char *id, int32_t what, INFO) { return DevGetInfo(0, what, type, to, room); }

int IFOpenDevice(void *interface, const char *id, int32_t access, void **device) {
    if (!source) return fail(INVALID_ID);
    if (is_open || !take_source()) return fail(DENIED);
    memcpy(registers, (Register[]){POWER_UP}, sizeof registers);
    WHOLE(Width) = (WHOLE(WidthMax) = source->width) - WHOLE(OffsetX);
    WHOLE(Height) = WHOLE(HeightMax) = source->rows;
    underruns = delivered = own_ids = 0;
    return is_open = true, *device = &device_, OK;
}

int DevClose(void *device) { return stop_camera(), flock(source_file, LOCK_UN), is_open = false, OK; }
int DevGetPort(void *device, void **port) { return *port = &remote_, OK; }
int DevGetNumDataStreams(void *device, uint32_t *count) { return *count = 1, OK; }
int DevGetDataStreamID(void *device, uint32_t index, char *to, size_t *room) { return NAME("stream"); }
int DevOpenDataStream(void *device, const char *id, void **stream) { return *stream = &stream_, OK; }

/* ---- Ports ---- */

int GCGetNumPortURLs(void *port, uint32_t *count) { return *count = port == &remote_, OK; }

int GCGetPortURLInfo(void *port, uint32_t index, int32_t what, INFO) {
    char url[64];
    snprintf(url, sizeof url, "local:camera.xml;%x;%zx", XML_ADDRESS, sizeof XML - 1);
    return what == 0 ? TEXT(url) : fail(NOT_AVAILABLE);
}

int GCGetPortInfo(void *port, int32_t what, INFO) {
    return what >= 5 && what <= 10 ? FLAG(what == 5 || what == 7 || what == 8) : TEXT("Device");
}

int GCReadPort(void *port, uint64_t address, void *to, size_t *size) {
    if (!is_alive()) return fail(IO);
    if (address >= XML_ADDRESS && address + *size <= XML_ADDRESS + sizeof XML) memcpy(to, XML + address - XML_ADDRESS, *size);
    else if (address + *size <= sizeof registers) memcpy(to, (char *)registers + address, *size);
    else return fail(INVALID_ADDRESS);
    return OK;
}

int GCWritePort(void *port, uint64_t address, const void *from, size_t *size) {
    size_t name = address / sizeof(Register);
    if (!is_alive()) return fail(IO);
    if (address + *size > sizeof registers) return fail(INVALID_ADDRESS);
    if (name == AcquisitionStart) return start_camera();
    if (name == AcquisitionStop) return stop_camera();
    if (name == DeviceTimestampLatch)
        return WHOLE(DeviceTimestamp) = wrapped((uint64_t)(now() * TICKS_PER_S) - WHOLE(TestClockZero)), OK;
    if (name == ExposureTime && WHOLE(ExposureAuto)) return fail(DENIED);
    if (name != TestIgnored) memcpy((char *)registers + address, from, *size);
    return OK;
}

/* ---- The stream ---- */

int DSGetInfo(void *stream, int32_t what, INFO) {
    switch (what) {
    case 0: return TEXT("stream");
    case 1: return COUNT(delivered);
    case 2: return COUNT(underruns);
    case 5: return SIZE(full.count);
    case 7: return SIZE(stride() * WHOLE(Height));
    case 8: return FLAG(is_grabbing);
    case 9: return FLAG(true);
    case 10: return TEXT("U3V");
    case 12: case 13: return SIZE(1);
    default: return fail(NOT_IMPLEMENTED);
    }
}

int DSAnnounceBuffer(void *stream, void *bytes, size_t size, void *user, void **handle) {
    Buffer *buffer = *handle = malloc(sizeof *buffer);
    *buffer = (Buffer){.bytes = bytes, .size = size, .user = user};
    return OK;
}

int DSRevokeBuffer(void *stream, Buffer *buffer, void **bytes, void **user) {
    if (bytes) *bytes = buffer->bytes;
    if (user) *user = buffer->user;
    return free(buffer), OK;
}

int DSQueueBuffer(void *stream, Buffer *buffer) {
    memset(buffer->bytes, 0, WHOLE(Width)); /* shows up a reader that did not copy first */
    pthread_mutex_lock(&lock);
    push(&empty, buffer);
    return pthread_mutex_unlock(&lock);
}

int DSFlushQueue(void *stream, int32_t how) { return stop_camera(), empty.count = full.count = 0, OK; }
int DSStartAcquisition(void *stream, int32_t flags, uint64_t count) { return OK; }
int DSStopAcquisition(void *stream, int32_t flags) { return stop_camera(); }
int DSClose(void *stream) { return DSFlushQueue(stream, 0); }

int DSGetBufferInfo(void *stream, Buffer *buffer, int32_t what, INFO) {
    switch (what) {
    case 0: return NUMBER(PTR, void *, buffer->bytes);
    case 1: return SIZE(buffer->size);
    case 2: return NUMBER(PTR, void *, buffer->user);
    case 3: return COUNT(buffer->ticks);
    case 7: return FLAG(buffer->is_incomplete);
    case 8: return TEXT("U3V");
    case 9: return SIZE(buffer->filled);
    case 10: return SIZE(WHOLE(Width));
    case 11: return SIZE(WHOLE(Height));
    case 14: return SIZE(WHOLE(TestPadding));
    case 16: return COUNT(buffer->id);
    case 19: return SIZE(1);
    case 20: return COUNT(WHOLE(PixelFormat));
    case 22: return SIZE(buffer->rows);
    default: return fail(NOT_AVAILABLE);
    }
}

/* ---- The one event: a new buffer ---- */

int GCRegisterEvent(void *module, int32_t kind, void **event) {
    return module == &stream_ && kind == 1 ? (*event = &event_, OK) : fail(NOT_IMPLEMENTED);
}

int GCUnregisterEvent(void *module, int32_t kind) { return OK; }
int EventFlush(void *event) { return OK; }
int EventKill(void *event) { return OK; }

int EventGetInfo(void *event, int32_t what, INFO) {
    return what == 0 ? NUMBER(INT32, int32_t, 1) : what == 1 ? SIZE(full.count) : SIZE(2 * sizeof(void *));
}

int EventGetData(void *event, void *to, size_t *room, uint64_t ms) {
    double until = now() + ms / 1e3;
    struct timespec limit = {until, (until - (time_t)until) * 1e9};
    pthread_mutex_lock(&lock);
    while (!full.count && !pthread_cond_clockwait(&filled, &lock, CLOCK_MONOTONIC, &limit)) continue;
    Buffer *buffer = pop(&full);
    pthread_mutex_unlock(&lock);
    if (!buffer) return fail(TIMEOUT);
    delivered++;
    return give(PTR, (void *[]){buffer, buffer->user}, 2 * sizeof(void *), NULL, to, room);
}

#define MISSING(name) int name() { return fail(NOT_IMPLEMENTED); }
MISSING(GCGetPortURL) MISSING(GCReadPortStacked) MISSING(GCWritePortStacked) MISSING(EventGetDataInfo)
MISSING(DSAllocAndAnnounceBuffer) MISSING(DSGetBufferID) MISSING(DSGetBufferChunkData) MISSING(DSGetParentDev)
MISSING(DSGetNumBufferParts) MISSING(DSGetBufferPartInfo) MISSING(DevGetParentIF) MISSING(IFGetParentTL)
