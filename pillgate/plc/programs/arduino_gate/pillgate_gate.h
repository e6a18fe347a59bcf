/* The PLC's half of pillgate's `serial` link, in C99 with no allocation and no stdio.
 *
 * It follows controller.py, gate.py, sensors.py and text.py step for step. A diverter is energised only in a
 * window, and a jet blows everywhere else, so both eject by default and on a lost heartbeat. A jet without air
 * or power ejects nothing, so pg_is_ready must stop the feeder. Each turn of the caller's loop, in this order:
 *
 *   1. pg_feed each waiting byte, and stop at the first whole request
 *   2. read the inputs, pg_scan, and drive the gates
 *   3. if there was a request and pg_hear returns true, send what pg_reply writes
 *
 * The inputs are read after the request, so that the reply's counter is never older than the request.
 */
#ifndef PILLGATE_GATE_H
#define PILLGATE_GATE_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Override these for the whole build or not at all: they set the sizes of the structures. */
#ifndef PG_MOST_LANES
#define PG_MOST_LANES 4
#endif
#ifndef PG_MOST_VERDICTS
#define PG_MOST_VERDICTS 32 /* a longer request gets no reply */
#endif
#ifndef PG_WINDOWS_PER_LANE
#define PG_WINDOWS_PER_LANE 16
#endif
#ifndef PG_REJECTS_PER_LANE
#define PG_REJECTS_PER_LANE 16
#endif
#ifndef PG_HEARTBEAT_TIMEOUT_MS
#define PG_HEARTBEAT_TIMEOUT_MS 250
#endif
#if PG_MOST_LANES > 16 || PG_MOST_VERDICTS > 32 || PG_WINDOWS_PER_LANE > 255 || PG_REJECTS_PER_LANE > 255
#error "The protocol has 16 lanes and 32 verdicts at most, and a lane's queues hold 255 at most"
#endif

#define PG_HEAD_SIZE 28
#define PG_VERDICT_SIZE 15
#define PG_SEAL_SIZE 5
#define PG_REPLY_SIZE 58

enum { PG_ACKNOWLEDGE = 0x1, PG_LATCH_DEFECT_RUN = 0x2 };

enum {
    PG_TAKEN = 0x0001,
    PG_AT_SPEED = 0x0002,
    PG_READY = 0x0004,
    PG_STREAMS = 0x0040,
    PG_ACK_PRESSED = 0x0080,
    PG_DEFECT_RUN = 0x0100,
    PG_REJECT_NOT_CONFIRMED = 0x0200,
    PG_PASS_MET_NOTHING = 0x0400,
    PG_PASS_MET_TWO = 0x0800,
    PG_BELT_SLIP = 0x1000,
    PG_BIN_FULL = 0x2000,
    PG_LOW_AIR = 0x4000
};

/* What a verdict means to the gate. All rejects are alike. */
enum { PG_REJECT, PG_PASS, PG_EMPTY, PG_NEIGHBOUR };

/* Distances are in counts, from 0 to 2^30. */
typedef struct {
    uint8_t lanes;
    int32_t most_step; /* the most that the belt can advance in one scan, at least 1; more voids the passes */
    int32_t rollback;  /* how far the belt may roll back without voiding the passes */
    int32_t slip;      /* how far a tail may be from its window's end; 0 if the gates have no sensors */
    int32_t closing;   /* belt that goes by while a gate closes, with one scan */
    int32_t confirm;   /* belt within which a reject must show in its chute; 0 if there are no sensors */
    int32_t stall_ms;  /* how long the position may stand before the gates shut */
    bool jet;          /* an output blows a tablet off the belt, where a diverter's lets it pass */
} pg_settings;

typedef struct {
    uint32_t counter;
    bool at_speed;                    /* always true with an encoder */
    uint16_t gate_beams, chute_beams; /* a bit for each lane, set while an object breaks the beam */
    bool bin_full, low_air;
    bool drive_stopped;               /* without it, every stop of the counter voids the passes */
    bool air_ok;                      /* jets need it, so that a missing wire means low air */
    bool acknowledge;                 /* a push-button; the PC hears of its rise, and clears the latches */
} pg_inputs;

typedef struct {
    uint32_t start;
    uint16_t length;
    uint8_t lane, code;
} pg_verdict;

typedef struct {
    uint32_t pc_run, plc_run;
    uint16_t sequence;
    uint8_t heartbeat, command, verdict_count;
    pg_verdict verdicts[PG_MOST_VERDICTS];
} pg_request;

/* Starts as all zeros. */
typedef struct {
    uint16_t size;
    char text[PG_HEAD_SIZE + PG_VERDICT_SIZE * PG_MOST_VERDICTS + PG_SEAL_SIZE + 1];
} pg_line;

typedef struct {
    uint32_t start;
    uint16_t length;
    unsigned code : 2;
    unsigned used : 1;
    unsigned met : 1; /* its tablet has gone through the gate's beam */
} pg_window;

/* Whatever breaks a gate's beam. */
typedef struct {
    uint32_t front;
    uint32_t tail;  /* of the tablet that it is taken for, if `has_tail` */
    uint16_t pitch; /* from the front of an object close ahead of it; 0 if there was none */
    bool has_tail, has_pass, was_in_reach;
    bool is_booked;        /* the chute awaits it */
    bool may_be_blown_off; /* it stood in front of a jet */
} pg_object;

typedef struct {
    uint32_t front;
    uint16_t pitch;
} pg_reject;

typedef struct {
    pg_object object;
    uint32_t cleared;     /* where the gate's beam last cleared, if `has_cleared` */
    uint32_t chute_since; /* where the latest object broke the chute's beam */
    uint8_t window_count, reject_count, without_a_gap;
    bool at_gate, has_cleared, in_chute;
    bool has_spare; /* something came down the chute while no reject was awaited */
    pg_window windows[PG_WINDOWS_PER_LANE];
    pg_reject rejects[PG_REJECTS_PER_LANE];
} pg_lane;

typedef struct {
    int32_t counts, ms;
} pg_stride;

typedef struct {
    pg_settings settings;
    uint32_t run, pc_run, position;
    uint32_t time_ms, last_beat_ms, advanced_ms, explained_ms, pressed_ms;
    pg_stride earlier, latest;
    uint16_t sequence, standing, pressed_on, opened, dropped, sensed;
    uint16_t latched; /* save it when it changes, and put it back after pg_init */
    uint8_t heartbeat;
    bool beating, moving, watching, taken, at_speed;
    bool button, pressed;
    pg_lane lanes[PG_MOST_LANES];
} pg_gate;

/* `run` must be random, or at least 65,536 past the one of the last power-up.
 * False if the settings are out of range; the gate then has no lanes, and passes nothing. */
bool pg_init(pg_gate *gate, const pg_settings *settings, uint32_t run, uint32_t counter);

/* True when the byte ends a sound request. Otherwise `request` holds nothing of use. */
bool pg_feed(pg_line *line, uint8_t byte, pg_request *request);

/* A bit for each output to energise: a diverter's to pass, and a jet's to blow. The time may wrap. */
uint16_t pg_scan(pg_gate *gate, const pg_inputs *inputs, uint32_t time_ms);

/* The heartbeat is alive, and no alarm is latched. */
bool pg_is_ready(const pg_gate *gate);

/* False if the request is old news, which gets no reply. */
bool pg_hear(pg_gate *gate, const pg_request *request);

/* Fills all of `text`, which ends in a line feed and has no terminating zero. */
void pg_reply(const pg_gate *gate, char text[PG_REPLY_SIZE]);

#ifdef __cplusplus
}
#endif

#endif
