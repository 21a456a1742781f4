/* The records of `mmpst serve`, their readers, and the frame ring. C99 or C++, little-endian.
 * docs/control_system.md describes each field. SPDX-License-Identifier: Apache-2.0 */
#ifndef MMPST_RECORD_H
#define MMPST_RECORD_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define MMPST_MAGIC 0x5453504Du /* "MPST" */
#define MMPST_BOUNDARY_MAGIC 0x4253504Du /* "MPSB" */
#define MMPST_VERSION 1u
/* The bits of flags. */
#define MMPST_SYNTHETIC_MODEL 1u
#define MMPST_REPLAYED 2u
#define MMPST_MACHINE_SHOT 4u

enum mmpst_quality {
    MMPST_STALE, MMPST_GOOD, MMPST_NO_PLASMA, MMPST_SATURATED, MMPST_FROZEN, MMPST_UNFAMILIAR,
    MMPST_OUT_OF_RANGE, MMPST_TOO_UNCERTAIN, MMPST_LATE, MMPST_IDLE, MMPST_NO_CAMERA, MMPST_STOPPED,
    MMPST_REPLAY, MMPST_CAMERA_MOVED
};
enum mmpst_parameter { MMPST_R, MMPST_Z, MMPST_A, MMPST_KAPPA, MMPST_DELTA_U, MMPST_DELTA_L };

/* Bit 0 is set if x_lower is active, and bit 1 if x_upper is. */
enum mmpst_topology { MMPST_LIMITED, MMPST_LOWER, MMPST_UPPER, MMPST_DOUBLE };
#define MMPST_POINT_COUNT 64
#define MMPST_MAX_GAP_COUNT 32

/* The first 124 bytes of both records. */
#define MMPST_HEADER_FIELDS                                                           \
    uint32_t magic;                                                                   \
    uint16_t version, quality;                                                        \
    uint64_t counter, run_id, bundle_id, frame_number, capture_ns, age_ns, period_ns; \
    float values[6], sigma[6];                                                        \
    uint32_t shot, skipped, flags

typedef struct {
    MMPST_HEADER_FIELDS;
    uint32_t crc32;
} mmpst_record;
typedef char mmpst_record_has_128_bytes[sizeof(mmpst_record) == 128 ? 1 : -1];

/* A point is {r, z}: index it with MMPST_R and MMPST_Z. */
typedef struct {
    MMPST_HEADER_FIELDS;
    uint16_t topology, gap_count;
    float x_lower[2], x_upper[2], x_lower_sigma[2], x_upper_sigma[2];
    float gaps[MMPST_MAX_GAP_COUNT], gap_sigmas[MMPST_MAX_GAP_COUNT];
    float boundary[MMPST_POINT_COUNT][2], boundary_sigma[MMPST_POINT_COUNT];
    char gap_names[260];
    uint32_t crc32;
} mmpst_boundary_record;
typedef char mmpst_boundary_record_has_1448_bytes[sizeof(mmpst_boundary_record) == 1448 ? 1 : -1];

/* A reader's private state. */
typedef struct {
    int has_clock_offset;
    uint64_t last_poll_ns, expiry_ns;
    /* The smallest observed reader's time minus writer's time, and when it was last updated. */
    uint64_t clock_offset_ns, clock_offset_time_ns;
} mmpst_freshness;

/* Initialise either reader to all zeros. */
typedef struct {
    mmpst_record record; /* The last intact record. */
    int allow_replay;    /* Set it only in a test: a replayed movie then reads as MMPST_GOOD. */
    mmpst_freshness freshness;
} mmpst_reader;

typedef struct {
    mmpst_boundary_record record;
    int allow_replay;
    mmpst_freshness freshness;
} mmpst_boundary_reader;

/* A CRC is linear, so a byte's table entry is the XOR of the entries of its bits. */
#define MMPST_CRC_2(x) (x), (x) ^ 0x77073096u
#define MMPST_CRC_4(x) MMPST_CRC_2(x), MMPST_CRC_2((x) ^ 0xEE0E612Cu)
#define MMPST_CRC_8(x) MMPST_CRC_4(x), MMPST_CRC_4((x) ^ 0x076DC419u)
#define MMPST_CRC_16(x) MMPST_CRC_8(x), MMPST_CRC_8((x) ^ 0x0EDB8832u)
#define MMPST_CRC_32(x) MMPST_CRC_16(x), MMPST_CRC_16((x) ^ 0x1DB71064u)
#define MMPST_CRC_64(x) MMPST_CRC_32(x), MMPST_CRC_32((x) ^ 0x3B6E20C8u)
#define MMPST_CRC_128(x) MMPST_CRC_64(x), MMPST_CRC_64((x) ^ 0x76DC4190u)

/* The CRC-32 of zlib. */
static inline uint32_t mmpst_crc32(const void *data, size_t size) {
    static const uint32_t table[256] = {MMPST_CRC_128(0u), MMPST_CRC_128(0xEDB88320u)};
    uint32_t crc = 0xFFFFFFFFu;
    for (size_t n = 0; n < size; n++)
        crc = (crc >> 8) ^ table[(crc ^ ((const uint8_t *)data)[n]) & 0xFFu];
    return ~crc;
}

/* When a record was written, by the reader's clock and relative to the freshest earlier record;
 * 0 if unknown. Offsets wrap modulo 2^64, and only their differences are used. */
static inline uint64_t mmpst_estimate_write_time(mmpst_freshness *state,
                                                 const mmpst_record *record, uint64_t now_ns) {
    if (record->quality == MMPST_LATE) return 0; /* Its timestamp may be from another clock. */
    uint64_t offset_ns = now_ns - record->capture_ns - record->age_ns;
    uint64_t drift_ns = (now_ns - state->clock_offset_time_ns) / 4096;
    int64_t delay_ns = (int64_t)(offset_ns - state->clock_offset_ns - drift_ns);
    /* A large negative delay shows that all earlier records were old when they were read. */
    int is_known = state->has_clock_offset && delay_ns >= -(int64_t)record->period_ns;
    uint64_t age_ns = is_known && delay_ns > 0 ? (uint64_t)delay_ns : 0;
    state->has_clock_offset = 1;
    state->clock_offset_ns = offset_ns - age_ns;
    state->clock_offset_time_ns = now_ns;
    return is_known && age_ns < now_ns ? now_ns - age_ns : 0;
}

/* Both readers' algorithm. `record` is the last intact one, of `size` bytes and with `magic`. */
static inline int mmpst_poll(mmpst_freshness *state, void *record, size_t size, uint32_t magic,
                             int allow_replay, const volatile void *memory, uint64_t now_ns) {
    if (!memory || (uintptr_t)memory == UINTPTR_MAX) return MMPST_STALE; /* NULL or MAP_FAILED. */
    uint32_t words[sizeof(mmpst_boundary_record) / 4];
    for (size_t n = 0; n < size / 4; n++) words[n] = ((const volatile uint32_t *)memory)[n];
    mmpst_record last, next; /* Only their header fields are used. */
    memcpy(&last, record, sizeof last);
    memcpy(&next, words, sizeof next);
    int is_same_run = next.run_id == last.run_id;
    if (memcmp(words, record, size) == 0) {
        state->last_poll_ns = now_ns;
    } else if (next.magic == magic && next.version == MMPST_VERSION &&
               words[size / 4 - 1] == mmpst_crc32(words, size - 4) &&
               !(is_same_run && next.counter <= last.counter)) {
        /* It was written after the last poll and after the missed records. That bound is loose
         * where frames were dropped, so the record's timestamps give a second estimate. */
        uint64_t missed_count = is_same_run ? next.counter - last.counter - 1 : 0;
        uint64_t written_ns = state->last_poll_ns + missed_count * next.period_ns;
        if (written_ns > now_ns) written_ns = now_ns;
        if (!is_same_run) state->has_clock_offset = 0;
        uint64_t estimate_ns = mmpst_estimate_write_time(state, &next, now_ns);
        if (estimate_ns > written_ns) written_ns = estimate_ns;
        /* The first record may be from a writer that died long ago. */
        if (last.magic) state->expiry_ns = written_ns + next.period_ns * 5 / 2;
        memcpy(record, words, size);
        last = next;
        state->last_poll_ns = now_ns;
    }
    if (now_ns >= state->expiry_ns) return MMPST_STALE;
    if (last.quality == MMPST_GOOD && (last.flags & MMPST_REPLAYED) && !allow_replay)
        return MMPST_REPLAY;
    return last.quality;
}

/* Polls the mapped memory, or the last datagram, and returns the quality of reader->record.
 * Call it every cycle, with any monotonic clock. Use the values only if it returns MMPST_GOOD. */
static inline int mmpst_read(mmpst_reader *reader, const volatile void *memory, uint64_t now_ns) {
    return mmpst_poll(&reader->freshness, &reader->record, sizeof reader->record, MMPST_MAGIC,
                      reader->allow_replay, memory, now_ns);
}

/* The same for a boundary sink. `memory` has sizeof(mmpst_boundary_record) bytes. */
static inline int mmpst_read_boundary(mmpst_boundary_reader *reader, const volatile void *memory,
                                      uint64_t now_ns) {
    return mmpst_poll(&reader->freshness, &reader->record, sizeof reader->record,
                      MMPST_BOUNDARY_MAGIC, reader->allow_replay, memory, now_ns);
}

/* The index of the gap `name` in gaps and gap_sigmas, or -1. It may change with run_id. */
static inline int mmpst_find_gap(const mmpst_boundary_record *record, const char *name) {
    const char *names = record->gap_names;
    size_t length = strlen(name), start = 0;
    int index = 0;
    for (size_t end = 0; end < sizeof record->gap_names; end++) {
        if (names[end] != ',' && names[end] != '\0') continue;
        if (index >= record->gap_count || index >= MMPST_MAX_GAP_COUNT) break;
        if (end - start == length && memcmp(names + start, name, length) == 0) return index;
        start = end + 1;
        index++;
    }
    return -1;
}

/* The frame ring: an mmpst_ring, then the slots. Each is an mmpst_slot and the pixels, padded to a
 * multiple of 64 bytes. */
#define MMPST_RING_MAGIC 0x5246504Du /* "MPFR" */

typedef struct {
    uint32_t magic, version, slots, width, height, offset_x, offset_y, binning;
    char pixel_format[16];
    uint64_t period_ns;
    volatile uint64_t run_id, published;
    /* Set it in the settings if this process holds flock(LOCK_EX) on the ring's file. The service
     * then detects the grabber's death at any time. In the ring, it is run_id or 0. */
    uint64_t holds_lock;
    uint64_t reserved[6];
} mmpst_ring;

typedef struct {
    volatile uint64_t published;
    uint64_t frame_number, capture_ns;
    double exposure_ms;
    uint64_t reserved[4];
} mmpst_slot;

/* The size of a ring, which is also the offset of the slot of that index. */
static inline size_t mmpst_ring_compute_size(size_t slots, size_t frame_bytes) {
    return sizeof(mmpst_ring) + slots * (sizeof(mmpst_slot) + (frame_bytes + 63) / 64 * 64);
}

/* A grabber must write the ring through the functions below: without their fences, the compiler
 * may drop or reorder a store, and a torn frame can pass. They need the atomics of GCC or Clang. */
#if defined(__GNUC__)
static inline void mmpst_store_ordered(volatile uint64_t *word, uint64_t value) {
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    __atomic_store_n(word, value, __ATOMIC_SEQ_CST);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

/* Call it on exit. */
static inline void mmpst_ring_stop(mmpst_ring *ring) { mmpst_store_ordered(&ring->run_id, 0); }

/* Copies slots to period_ns from `settings`. `run_id` is not 0, and is new for each start. */
static inline void mmpst_ring_start(mmpst_ring *ring, const mmpst_ring *settings, uint64_t run_id) {
    mmpst_ring_stop(ring);
    memcpy((void *)ring, settings, offsetof(mmpst_ring, run_id));
    ring->magic = MMPST_RING_MAGIC;
    ring->version = MMPST_VERSION;
    ring->holds_lock = settings->holds_lock ? run_id : 0;
    mmpst_store_ordered(&ring->published, 0);
    mmpst_store_ordered(&ring->run_id, run_id);
}

/* Invalidates the next slot and returns it. Fill in its fields, and its pixels at `slot + 1`. */
static inline mmpst_slot *mmpst_ring_begin(mmpst_ring *ring, size_t frame_bytes) {
    size_t offset = mmpst_ring_compute_size(ring->published % ring->slots, frame_bytes);
    mmpst_slot *slot = (mmpst_slot *)(void *)((char *)ring + offset);
    mmpst_store_ordered(&slot->published, 0);
    return slot;
}

static inline void mmpst_ring_publish(mmpst_ring *ring, mmpst_slot *slot) {
    uint64_t published_count = ring->published + 1;
    mmpst_store_ordered(&slot->published, published_count);
    mmpst_store_ordered(&ring->published, published_count);
}
#endif

#endif
