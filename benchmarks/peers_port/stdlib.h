/* The heap that emx-onnx-cgen's C asks for. main.c has it. */
#pragma once

#include <stddef.h>

void *malloc(size_t size);

static inline void free(void *block) { (void)block; }
