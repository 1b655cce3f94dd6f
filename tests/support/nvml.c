/* A simulated NVML. Every answer is read from a file under $SIMULATED_NVML when it is asked for, so a test,
 * or a harness in mid-run, changes a GPU by writing a file. A missing file is an unsupported query. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, TIMEOUT = 10, LOST = 15 };
typedef unsigned long long u64;
/* A card's handle is its index plus one. A slice adds 256 times its own position plus one. */
typedef size_t handle;
typedef struct { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; } process;
typedef struct { handle device; u64 type, data; unsigned gpu_instance, compute_instance; } event;

static void path_of(handle h, const char *name, char *path) {
    int length = sprintf(path, "%s/", getenv("SIMULATED_NVML"));
    if (h) length += sprintf(path + length, "%zu/", h % 256 - 1);
    if (h >= 256) length += sprintf(path + length, "slice%zu/", h / 256 - 1);
    strcpy(path + length, name);
}

static int exists(handle h, const char *name) {
    char path[4096];
    path_of(h, name, path);
    return access(path, F_OK) == 0;
}

static int text(handle h, const char *name, char *value, unsigned size) {
    char path[4096];
    if (h && exists(h % 256, "lost")) return LOST;
    path_of(h, name, path);
    FILE *file = fopen(path, "r");
    if (!file) return NOT_SUPPORTED;
    value[fread(value, 1, size - 1, file)] = 0;
    fclose(file);
    return OK;
}

static int wide(handle h, const char *name, u64 *value) {
    char digits[32];
    int status = text(h, name, digits, sizeof digits);
    if (status == OK) *value = strtoull(digits, NULL, 10);
    return status;
}

static int narrow(handle h, const char *name, unsigned *value) {
    u64 whole = 0;
    int status = wide(h, name, &whole);
    *value = whole;
    return status;
}

int nvmlInitWithFlags(unsigned flags) { unsigned error; narrow(0, "init_error", &error); return error; }
int nvmlShutdown(void) { return OK; }
int nvmlSystemGetDriverVersion(char *value, unsigned size) { return text(0, "driver", value, size); }
int nvmlSystemGetCudaDriverVersion(unsigned *value) { return narrow(0, "cuda", value); }
int nvmlDeviceGetCount_v2(unsigned *value) { return narrow(0, "count", value); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *h) { *h = index + 1; return exists(*h, "lost") ? LOST : OK; }
int nvmlDeviceGetName(handle h, char *value, unsigned size) { return text(h, "name", value, size); }
int nvmlDeviceGetUUID(handle h, char *value, unsigned size) { return text(h, "uuid", value, size); }
int nvmlDeviceGetMinorNumber(handle h, unsigned *value) { return narrow(h, "minor", value); }
int nvmlDeviceGetPowerUsage(handle h, unsigned *value) { return narrow(h, "milliwatts", value); }
int nvmlDeviceGetTemperature(handle h, unsigned sensor, unsigned *value) { return narrow(h, "celsius", value); }
/* Only the old name, as in a driver before 535. */
int nvmlDeviceGetCurrentClocksThrottleReasons(handle h, u64 *value) { return wide(h, "throttle", value); }
int nvmlDeviceGetMigMode(handle h, unsigned *now, unsigned *pending) { return narrow(h, "mig", now); }
int nvmlDeviceGetMaxMigDeviceCount(handle h, unsigned *count) { *count = 7; return OK; }

int nvmlDeviceGetMigDeviceHandleByIndex(handle h, unsigned position, handle *slice) {
    *slice = h + 256 * (position + 1);
    return exists(*slice, "uuid") ? OK : NOT_FOUND;
}

int nvmlDeviceGetCudaComputeCapability(handle h, unsigned *major, unsigned *minor) {
    unsigned sm;
    int status = narrow(h, "sm", &sm);
    *major = sm / 10, *minor = sm % 10;
    return status;
}

int nvmlDeviceGetMemoryInfo(handle h, u64 *total_free_used) {
    u64 total = 0, used = 0;
    int status = wide(h, "memory_mib", &total);
    wide(h, "used_mib", &used);
    total_free_used[0] = total << 20, total_free_used[1] = (total - used) << 20, total_free_used[2] = used << 20;
    return status;
}

int nvmlDeviceGetTotalEccErrors(handle h, unsigned uncorrected, unsigned counter, u64 *value) {
    return wide(h, uncorrected ? "ecc_uncorrected" : "ecc_corrected", value);
}

static unsigned read_pids(handle h, const char *name, unsigned *pids) {
    char words[256] = "", *rest = words;
    unsigned found = 0;
    text(h, name, words, sizeof words);
    while (found < 63 && (pids[found] = strtoul(rest, &rest, 10))) found++;
    return found;
}

/* Each process has `process_mib` of memory. -1 is NVML's "not available". */
static int list(handle h, const unsigned *pids, unsigned found, unsigned *count, process *processes) {
    u64 mib = 2048;
    unsigned room = processes ? *count : 0;
    *count = found;
    if (found > room) return TOO_SMALL;
    wide(h, "process_mib", &mib);
    for (unsigned i = 0; i < found; i++) processes[i] = (process){pids[i], mib == -1ULL ? mib : mib << 20};
    return OK;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(handle h, unsigned *count, process *processes) {
    unsigned pids[64];
    return list(h, pids, read_pids(h, "drawing_pid", pids), count, processes);
}

/* A process computes on a card if `holder_pid` lists it, or if it locks the byte that model.py derives from
 * the card's UUID. The kernel then gives its pid as we see it, whichever container it is in. */
int nvmlDeviceGetComputeRunningProcesses_v3(handle h, unsigned *count, process *processes) {
    unsigned pids[64], found = read_pids(h, "holder_pid", pids), pid, unlisted;
    char uuid[13], line[256];
    u64 byte;
    if (exists(h % 256, "lost")) return LOST;
    if (exists(h, "lists_no_processes")) return NOT_SUPPORTED;
    narrow(h, "hides_processes", &unlisted);
    text(h, "uuid", uuid, sizeof uuid);
    FILE *locks = fopen("/proc/locks", "r");
    while (!unlisted && found < 64 && fgets(line, sizeof line, locks))
        if (sscanf(line, "%*s POSIX %*s %*s %u %*s %llu", &pid, &byte) == 2 && byte == (1ULL << 32) + strtoull(uuid + 4, NULL, 16))
            pids[found++] = pid;
    fclose(locks);
    return list(h, pids, found, count, processes);
}

int nvmlEventSetCreate(handle **set) { *set = calloc(1, sizeof(handle)); return OK; }
int nvmlEventSetFree(handle *set) { free(set); return OK; }
int nvmlDeviceRegisterEvents(handle h, u64 types, handle *set) { *set = h; return OK; }

int nvmlEventSetWait_v2(handle *set, event *found, unsigned timeout) {
    char path[4096];
    if (wide(*set, "xid", &found->data) != OK) return TIMEOUT;
    path_of(*set, "xid", path);
    unlink(path);
    return OK;
}
