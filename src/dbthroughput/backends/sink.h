/* Where a source puts the records that it reads. */
#ifndef DBTHROUGHPUT_SINK_H
#define DBTHROUGHPUT_SINK_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char *buffer; /* the last record: its key, then its value */
    size_t capacity;
    size_t key_size, size; /* of that record */
    int64_t bytes; /* of all keys and values so far */
} Sink;

static __attribute__((noinline, cold, unused)) int sink_grow(Sink *sink, size_t size) {
    char *larger = malloc(size + size / 4);
    if (!larger)
        return -1;
    free(sink->buffer);
    sink->buffer = larger;
    sink->capacity = size + size / 4;
    return 0;
}

/* Copies one record in full. Returns -1 if there is no memory for it. */
static inline int sink_take(Sink *sink, const char *key, size_t key_size, const char *value,
                            size_t value_size) {
    size_t size = key_size + value_size;
    if (__builtin_expect(size > sink->capacity, 0) && sink_grow(sink, size))
        return -1;
    char *buffer = sink->buffer;
    memcpy(buffer, key, key_size);
    memcpy(buffer + key_size, value, value_size);
    /* The next record overwrites this one: the compiler must not drop the copies as dead. */
    __asm__ volatile("" : : "r"(buffer) : "memory");
    sink->key_size = key_size;
    sink->size = size;
    sink->bytes += size;
    return 0;
}

#endif
