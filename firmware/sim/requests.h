/* The numbers that start.S puts in a7 for `simcall`. Arguments and results are in a2 onwards. */
#ifndef SIM_REQUESTS_H
#define SIM_REQUESTS_H

#define REQUEST_EXIT 1
#define REQUEST_READ 2
#define REQUEST_WRITE 3
#define REQUEST_CYCLES 4
#define REQUEST_COUNTERS 5
#define REQUEST_FLUSH_CACHES 6
#define REQUEST_SET_STACK_LIMIT 7
#define REQUEST_START_CORE1 8
#define REQUEST_HALT_CORE 9
#define REQUEST_PRELOAD_START 10
#define REQUEST_PRELOAD_DONE 11
#define REQUEST_PRELOAD_END 12

#endif
