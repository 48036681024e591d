/* Carries out the host's requests. It is the same for every model and every target. */
#include <string.h>

#include "hil_model.h"
#include "hil_protocol.h"

#define GUARD 0xa5c3e187u

static const hil_model *const model = &hil_served_model;
static liteemg_context context;
static bool prepared;

static hil_request request;
static size_t request_data_bytes;
static bool request_waits; /* it cut a trace short, and has not been answered */
static hil_reply reply;
static size_t reply_data_bytes;
static uint8_t last_frame[HIL_FRAME_BYTES(sizeof reply)];
static size_t last_frame_bytes;

static uint8_t next_byte(void) {
    static uint8_t received[1024];
    static size_t count, taken;
    if (taken == count) {
        count = hil_port_read(received, sizeof received);
        taken = 0;
    }
    return received[taken++];
}

static void await_new_request(void) {
    hil_decoder decoder = {.message = (uint8_t *)&request, .capacity = sizeof request};
    for (;;) {
        size_t size = hil_frame_decode(&decoder, next_byte());
        if (size < offsetof(hil_request, data))
            continue;
        request_data_bytes = size - offsetof(hil_request, data);
        if (!last_frame_bytes || request.sequence != reply.sequence)
            return;
        hil_port_write(last_frame, last_frame_bytes);
    }
}

static void add_to_reply(const void *data, size_t size) {
    memcpy(reply.data + reply_data_bytes, data, size);
    reply_data_bytes += size;
}

static void send_reply(hil_status status) {
    reply.sequence = request.sequence;
    reply.status = status;
    size_t size = offsetof(hil_reply, data) + reply_data_bytes;
    last_frame_bytes = hil_frame_encode(last_frame, (uint8_t *)&reply, size);
    reply_data_bytes = 0;
    hil_port_write(last_frame, last_frame_bytes);
}

static hil_status failure(hil_status status, uint32_t detail) {
    add_to_reply(&detail, sizeof detail);
    return status;
}

static uint32_t buffer_count(void) { return model->inputs + model->outputs + 2; }

static void fill_with_junk(uint32_t first_buffer, uint32_t count) {
    static uint32_t seed = 1;
    uint32_t junk = seed;
    for (const hil_buffer *buffer = model->buffers + first_buffer; count--; buffer++) {
        if (!buffer->data)
            continue;
        uint32_t *word = buffer->data, *end = word + buffer->words;
        while (word != end) {
            junk ^= junk << 13;
            junk ^= junk >> 17;
            junk ^= junk << 5;
            *word++ = junk;
        }
        while (word != end + model->guard_words)
            *word++ = GUARD;
    }
    seed = junk;
}

static hil_status outcome(liteemg_status status) {
    if (status != LITEEMG_OK)
        return failure(HIL_MODEL_FAILED, status);
    for (uint32_t index = 0; index < buffer_count(); index++) {
        const hil_buffer *buffer = model->buffers + index;
        for (uint32_t word = 0; buffer->data && word < model->guard_words; word++)
            if (buffer->data[buffer->words + word] != GUARD)
                return failure(HIL_OVERRUN, index);
    }
    return HIL_DONE;
}

static hil_status hello(void) {
    hil_hello greeting = {HIL_VERSION, HIL_CHUNK_BYTES, hil_port_timing(), {0}, {0}};
    hil_port_settings(&greeting.settings);
    memcpy(greeting.digest, model->digest, sizeof greeting.digest);
    add_to_reply(&greeting, sizeof greeting);
    return HIL_DONE;
}

static hil_status prepare(void) {
    fill_with_junk(0, buffer_count());
    context = (liteemg_context){
        .arena = model->buffers[buffer_count() - 2].data,
        .psram = model->buffers[buffer_count() - 1].data,
        .start_second_core = hil_port_start_second_core,
        .join_second_core = hil_port_join_second_core,
    };
    hil_status status = outcome(model->init(&context));
    prepared = status == HIL_DONE;
    return status;
}

/* The bytes that a read or a write names, or NULL if any of them is out of bounds. */
static uint8_t *requested_range(void) {
    uint8_t *start = NULL;
    size_t size = 0;
    if (request.index < model->inputs + model->outputs) {
        start = (uint8_t *)model->buffers[request.index].data;
        size = model->buffers[request.index].words * sizeof(uint32_t);
    } else if (request.index == buffer_count()) {
        start = (uint8_t *)model->layer_cycles;
        size = model->layers * sizeof(hil_cycles);
    }
    bool inside = request.offset < size && request.size <= size - request.offset;
    return inside && request.size <= HIL_CHUNK_BYTES ? start + request.offset : NULL;
}

static hil_status transfer(void) {
    uint8_t *range = requested_range();
    if (range && request.command == HIL_READ)
        add_to_reply(range, request.size);
    else if (range && request.size == request_data_bytes)
        memcpy(range, request.data, request.size);
    else
        return HIL_BAD_REQUEST;
    return HIL_DONE;
}

static hil_cycles started;

HIL_IN_SRAM static void add_elapsed(hil_cycles *total, const hil_cycles *now) {
    for (int kind = 0; kind < HIL_CYCLE_KINDS; kind++)
        total->of[kind] += now->of[kind] - started.of[kind];
}

HIL_IN_SRAM static void count_layer(void *layer_cycles, uint32_t layer, const void *data,
                                    uint32_t offset, uint32_t size) {
    (void)data, (void)offset, (void)size;
    hil_cycles now;
    hil_port_cycles(&now);
    add_elapsed((hil_cycles *)layer_cycles + layer, &now);
    hil_port_cycles(&started);
}

static void send_observations(void) {
    send_reply(HIL_OBSERVED);
    await_new_request();
    request_waits = request.command != HIL_CONTINUE;
}

static void send_layer(void *user, uint32_t layer, const void *data, uint32_t offset,
                       uint32_t size) {
    (void)user;
    for (uint32_t sent = 0; sent < size && !request_waits;) {
        if (reply_data_bytes + sizeof(hil_observation) >= HIL_CHUNK_BYTES) {
            send_observations();
            continue;
        }
        uint32_t room = (uint32_t)(HIL_CHUNK_BYTES - reply_data_bytes - sizeof(hil_observation));
        hil_observation part = {layer, offset + sent, size - sent < room ? size - sent : room};
        add_to_reply(&part, sizeof part);
        add_to_reply((const uint8_t *)data + sent, part.size);
        sent += part.size;
    }
}

HIL_IN_SRAM __attribute__((noinline)) static liteemg_status
run_from_cold(liteemg_status (*run_model)(const liteemg_context *), hil_cycles *cycles) {
    hil_cycles now;
    hil_port_flush_caches();
    hil_port_cycles(&started);
    liteemg_status status = run_model(&context);
    hil_port_cycles(&now);
    add_elapsed(cycles, &now);
    return status;
}

static hil_status run(void) {
    context.user = model->layer_cycles;
    context.observe = request.command == HIL_TRACE ? send_layer : NULL;
    if (request.command == HIL_PROFILE) {
        memset(model->layer_cycles, 0, model->layers * sizeof(hil_cycles));
        context.observe = count_layer;
    }
    fill_with_junk(model->inputs, model->outputs); /* or the last run's answer could pass */
    hil_cycles cycles = {{0}};
    liteemg_status model_status = run_from_cold(model->run, &cycles);
    if (reply_data_bytes)
        send_observations();
    hil_status status = outcome(model_status);
    if (status == HIL_DONE)
        add_to_reply(&cycles, sizeof cycles);
    return status;
}

static uint32_t decisions;

HIL_IN_SRAM static liteemg_status push_requested(const liteemg_context *with) {
    return model->push(with, request.size, &decisions);
}

static hil_status push(void) {
    context.observe = NULL;
    fill_with_junk(model->inputs, model->outputs);
    hil_cycles cycles = {{0}};
    hil_status status = outcome(run_from_cold(push_requested, &cycles));
    if (status == HIL_DONE) {
        add_to_reply(&cycles, sizeof cycles);
        add_to_reply(&decisions, sizeof decisions);
    }
    return status;
}

static hil_status carry_out(void) {
    if (request.command == HIL_HELLO)
        return hello();
    if (request.command == HIL_PREPARE)
        return prepare();
    if (!prepared)
        return HIL_NOT_PREPARED;
    if (request.command == HIL_WRITE || request.command == HIL_READ)
        return transfer();
    if (request.command >= HIL_TIME && request.command <= HIL_TRACE)
        return run();
    if (request.command == HIL_RESET && model->reset)
        return outcome(model->reset(&context));
    if (request.command == HIL_PUSH && model->push && request.size <= model->most_pushed)
        return push();
    if (request.command == HIL_EXCHANGE && model->exchange) {
        reply_data_bytes = model->exchange(request.data, request_data_bytes, reply.data);
        return reply_data_bytes ? HIL_DONE : HIL_BAD_REQUEST;
    }
    return HIL_BAD_REQUEST;
}

void hil_serve(void) {
    hil_frame_setup();
    for (;;) {
        if (!request_waits)
            await_new_request();
        request_waits = false;
        reply_data_bytes = 0;
        hil_status status = carry_out();
        if (!request_waits)
            send_reply(status);
    }
}
