/* Lossless coding of one channel's counts. hil/coding.py decodes it.
 *
 * A block is a byte k, the first count in 16 bits, and then the step to each later count, modulo
 * 2^16, with its sign moved to the lowest bit. The low k bits of every step come first. Unless k is
 * 16, the rest of each follows in unary, as so many 0s and a 1: a Rice code, in two parts so that
 * it decodes without a loop. Bits fill bytes from the lowest, and the last byte is padded with 0s.
 */
#ifndef LITEEMG_CODING_H
#define LITEEMG_CODING_H

#include <stdint.h>

#define LITEEMG_BLOCK_COUNTS 128
#define LITEEMG_MOST_BLOCK_BYTES (1 + 2 * LITEEMG_BLOCK_COUNTS)

/* Codes from 1 to LITEEMG_BLOCK_COUNTS counts, and returns the end of the block. */
uint8_t *liteemg_code(uint8_t *block, const int16_t *counts, uint32_t size);

#endif
