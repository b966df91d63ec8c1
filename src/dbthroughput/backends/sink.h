/* Where a source puts the records that it reads. */
#ifndef DBTHROUGHPUT_SINK_H
#define DBTHROUGHPUT_SINK_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define SINK_PAGE 4096

typedef struct {
    char *buffer;
    size_t capacity;         /* for one key and value */
    const char *key, *value; /* the copies of the last record */
    size_t key_size, value_size;
    int64_t bytes; /* of all keys and values so far */
    int inspected; /* someone looks at the copies, so fill them in even if the engine made its own */
    int keys_only;
    int takes_most; /* nearly every step will be taken, so a source may copy its value at once */
    int *parts;     /* if set, it gets the number of each record's part, and moves on */
    void *objects; /* if set, a Python list that gets a Python source's keys and values, uncopied */
} Sink;

static __attribute__((noinline, cold, unused)) int sink_grow(Sink *sink, size_t size) {
    size_t capacity = (size + size / 4 + SINK_PAGE) / SINK_PAGE * SINK_PAGE;
    char *larger = aligned_alloc(SINK_PAGE, capacity + SINK_PAGE);
    if (!larger)
        return -1;
    free(sink->buffer);
    sink->buffer = larger;
    sink->capacity = capacity;
    return 0;
}

/* For a short field, a call to memcpy costs more than the copy. */
static inline void sink_copy(char *to, const char *from, size_t size) {
    if (size < 16 || size > 128) {
        memcpy(to, from, size);
        return;
    }
    if (size > 64) {
        memcpy(to, from, 64);
        memcpy(to + size - 64, from + size - 64, 64);
    } else if (size > 32) {
        memcpy(to, from, 32);
        memcpy(to + size - 32, from + size - 32, 32);
    } else {
        memcpy(to, from, 16);
        memcpy(to + size - 16, from + size - 16, 16);
    }
}

/* Copies a record's key, and returns where its value must go, which starts at `value` now.
 * Returns NULL if there is no memory for it. */
static inline char *sink_place(Sink *sink, const char *key, size_t key_size, const char *value,
                               size_t value_size) {
    size_t size = key_size + value_size;
    if (__builtin_expect(size > sink->capacity, 0) && sink_grow(sink, size))
        return NULL;
    /* A copy can be several times slower when both ends have nearly the same offset within a
     * page, so keep them half a page apart. Small ones stay put, clear of page headers. */
    uintptr_t source_offset = value_size < SINK_PAGE / 4 ? 0 : (uintptr_t)value;
    char *value_copy = sink->buffer + (source_offset + SINK_PAGE / 2) % SINK_PAGE;
    char *key_copy = value_copy + value_size;
    sink_copy(key_copy, key, key_size);
    sink->key = key_copy;
    sink->value = value_copy;
    sink->key_size = key_size;
    sink->value_size = value_size;
    sink->bytes += size;
    return value_copy;
}

/* Copies one record in full. Returns -1 if there is no memory for it. */
static inline int sink_take(Sink *sink, const char *key, size_t key_size, const char *value,
                            size_t value_size) {
    char *value_copy = sink_place(sink, key, key_size, value, value_size);
    if (__builtin_expect(!value_copy, 0))
        return -1;
    sink_copy(value_copy, value, value_size);
    /* The next record overwrites this one: the compiler must not drop the copies as dead. */
    __asm__ volatile("" : : "r"(value_copy) : "memory");
    return 0;
}

#endif
