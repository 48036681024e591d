/* The few functions whose results IEEE 754 fixes exactly, so that every target agrees. */
#pragma once

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define isnan(x) __builtin_isnan(x)
#define isfinite(x) __builtin_isfinite(x)
#define fabsf(x) __builtin_fabsf(x)

float sqrtf(float x);
float fmaf(float x, float y, float addend);
long lrintf(float x);
