/* Gives ctypes flat arguments, so that Python need not mirror the structures. */
#include <stddef.h>

#include "pillgate_gate.h"

typedef struct {
    pg_gate gate;
    pg_line line;
    pg_request request;
} host;

size_t host_size(void) {
    return sizeof(host);
}

int host_init(host *self, uint32_t run, uint32_t counter, uint16_t latched, uint8_t lanes, int32_t most_step,
              int32_t rollback, int32_t slip, int32_t closing, int32_t confirm, int32_t stall_ms, bool jet) {
    pg_settings settings = {lanes, most_step, rollback, slip, closing, confirm, stall_ms, jet};
    bool is_sound = pg_init(&self->gate, &settings, run, counter);
    self->gate.latched = latched;
    return is_sound;
}

int host_scan(host *self, uint32_t time_ms, uint32_t counter, bool at_speed, uint16_t gate_beams,
              uint16_t chute_beams, bool bin_full, bool low_air, bool drive_stopped, bool air_ok,
              bool acknowledge) {
    pg_inputs inputs = {
        counter, at_speed, gate_beams, chute_beams, bin_full, low_air, drive_stopped, air_ok, acknowledge};
    return pg_scan(&self->gate, &inputs, time_ms);
}

int host_hear(host *self, const uint8_t *bytes, size_t size) {
    bool is_news = false;
    for (size_t at = 0; at < size; at++) {
        if (pg_feed(&self->line, bytes[at], &self->request)) is_news |= pg_hear(&self->gate, &self->request);
    }
    return is_news;
}

void host_reply(const host *self, char *text) {
    pg_reply(&self->gate, text);
}

#ifdef HOST_FILTER
/* A program of its own, for the sanitizers: it prints each request that it finds, and acts on it. */
#include <inttypes.h>
#include <stdio.h>

int main(void) {
    static pg_gate gate;
    static pg_line line;
    static pg_request request;
    const pg_settings settings = {PG_MOST_LANES, 0x40000000, 5, 5, 10, 50, 20, false};
    char reply[PG_REPLY_SIZE];
    pg_init(&gate, &settings, 1, 0);
    for (int byte; (byte = getchar()) != EOF;) {
        if (!pg_feed(&line, (uint8_t)byte, &request)) continue;
        printf("%" PRIu32 " %" PRIu32 " %d %d %d", request.pc_run, request.plc_run, request.sequence,
               request.heartbeat, request.command);
        for (int at = 0; at < request.verdict_count; at++) {
            const pg_verdict *one = &request.verdicts[at];
            printf(" %d %d %" PRIu32 " %d", one->lane, one->code, one->start, one->length);
        }
        putchar('\n');
        pg_inputs inputs = {.counter = gate.position + request.plc_run / 2, .at_speed = true};
        inputs.gate_beams = request.sequence;
        pg_scan(&gate, &inputs, 0);
        /* Random run ids would stop every verdict short of the windows. */
        request.pc_run = gate.pc_run;
        request.plc_run = gate.run;
        if (pg_hear(&gate, &request)) pg_reply(&gate, reply);
    }
    return 0;
}
#endif
