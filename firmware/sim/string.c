#include <stdint.h>
#include <string.h>

void *memmove(void *destination, const void *source, size_t size) {
    /* This memcpy runs upwards and reads before it writes, so it can also move a block down. */
    if ((uintptr_t)destination - (uintptr_t)source >= size)
        return memcpy(destination, source, size);
    while (size--)
        ((uint8_t *)destination)[size] = ((const uint8_t *)source)[size];
    return destination;
}

int memcmp(const void *left, const void *right, size_t size) {
    const uint8_t *a = left, *b = right;
    for (size_t i = 0; i < size; i++)
        if (a[i] != b[i])
            return a[i] - b[i];
    return 0;
}

size_t strlen(const char *text) {
    size_t length = 0;
    while (text[length])
        length++;
    return length;
}
