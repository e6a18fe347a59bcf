#include "pillgate_gate.h"

#include <string.h>

/* How far one wrapping number is past another. A plain cast would be implementation-defined. */
static int32_t ahead(uint32_t value, uint32_t of) {
    uint32_t gap = value - of;
    return gap <= (uint32_t)INT32_MAX ? (int32_t)gap : -(int32_t)(UINT32_MAX - gap) - 1;
}

static int32_t into(const pg_gate *gate, const pg_window *window) {
    return ahead(gate->position, window->start);
}

bool pg_is_ready(const pg_gate *gate) {
    return gate->beating && !gate->latched;
}

/* The object in the beam has lost its window, and may land in either bin. */
static void forget(pg_object *object) {
    object->has_tail = object->has_pass = false;
    object->is_booked = true;
}

static void void_passes(pg_gate *gate) {
    for (uint8_t number = 0; number < gate->settings.lanes; number++) {
        pg_lane *lane = &gate->lanes[number];
        for (uint8_t at = 0; at < lane->window_count; at++) {
            if (lane->windows[at].code == PG_PASS && !lane->windows[at].used) gate->dropped++;
        }
        lane->window_count = 0;
        forget(&lane->object);
    }
}

/* A new run id makes every earlier message worthless, even one still on its way. */
static void begin_run(pg_gate *gate) {
    gate->run = gate->run == UINT32_MAX ? 1 : gate->run + 1;
    void_passes(gate);
}

static bool is_distance(int32_t counts) {
    return counts >= 0 && counts <= INT32_C(0x40000000);
}

static int32_t at_most(uint32_t value, int32_t most) {
    return value < (uint32_t)most ? (int32_t)value : most;
}

static void stop_reckoning(pg_gate *gate) {
    const pg_stride none = {0, 1};
    gate->moving = false;
    gate->earlier = gate->latest = none;
}

/* These keep the reckoning within 32 bits. */
static const int32_t MOST_COUNTS = 0xFFFF, LONGEST_MS = 10000;

/* The slack allows for a clock that counts only whole milliseconds. */
static int32_t expected(const pg_gate *gate, int32_t since, int32_t slack_ms) {
    return gate->earlier.counts * (gate->latest.ms + since) / (gate->earlier.ms + slack_ms);
}

static void add_advance(pg_gate *gate, int32_t advance, int32_t since) {
    /* No belt halves its speed in one stride, so such a stride goes on rather than set the pace. */
    if (since && 2 * gate->latest.counts >= expected(gate, 0, 1)) {
        gate->earlier = gate->latest;
        gate->latest.counts = gate->latest.ms = 0;
    }
    gate->latest.counts = at_most((uint32_t)gate->latest.counts + (uint32_t)advance, MOST_COUNTS);
    gate->latest.ms = at_most((uint32_t)(gate->latest.ms + since), LONGEST_MS);
}

/* How many counts the belt is ahead of its counter, if it has kept its pace; `least` is the fewest.
 * The pace is that of the stride before last, as a dying encoder cuts the last one short. */
static int32_t reckon(pg_gate *gate, int32_t advance, int32_t *least) {
    uint32_t since = gate->time_ms - gate->advanced_ms;
    if (advance > 0) {
        if (gate->moving) add_advance(gate, advance, at_most(since, LONGEST_MS));
        gate->moving = true;
        gate->advanced_ms = gate->time_ms;
        since = 0;
    }
    int32_t lead = expected(gate, at_most(since, LONGEST_MS), 0) - gate->latest.counts;
    *least = expected(gate, at_most(since, LONGEST_MS), 1) - gate->latest.counts;
    if (since > (uint32_t)gate->settings.stall_ms) {
        stop_reckoning(gate);
        /* A real stop comes from a crawl. Counting ends at a stall, so what was missed stands for more. */
        if (*least > 0) *least = 4 * at_most((uint32_t)*least, MOST_COUNTS);
    }
    return lead > 0 ? lead : 0;
}

/* At a crawl, an encoder that dies looks just like a belt that stops. Only the drive can tell which.
 * True once, when the counter has stood for too long under a running drive. */
static bool has_dropped_out(pg_gate *gate, int32_t advance, bool drive_stopped) {
    if (advance > 0 || drive_stopped) {
        gate->watching = true;
        gate->explained_ms = gate->time_ms;
    } else if (gate->watching && gate->time_ms - gate->explained_ms > (uint32_t)gate->settings.stall_ms) {
        gate->watching = false;
        return true;
    }
    return false;
}

bool pg_init(pg_gate *gate, const pg_settings *settings, uint32_t run, uint32_t counter) {
    bool is_sound = settings->lanes >= 1 && settings->lanes <= PG_MOST_LANES &&
                    settings->most_step >= 1 && is_distance(settings->most_step) &&
                    is_distance(settings->rollback) && is_distance(settings->slip) &&
                    is_distance(settings->closing) && is_distance(settings->confirm) &&
                    settings->stall_ms >= 0;
    memset(gate, 0, sizeof *gate);
    if (is_sound) gate->settings = *settings;
    gate->run = run;
    gate->position = counter;
    gate->at_speed = true;
    gate->button = true; /* so that one which is jammed at power-up is no press */
    stop_reckoning(gate);
    return is_sound;
}

/* ---- The sensors ----
 *
 * A window tells where its tablet's tail is, but not its front: a slow gate opens early, and a jet rests over
 * empty belt. So an object is taken for the next tablet that is due, and its tail proves that right or not. */

/* Touching tablets break the beam only once, but so does a cut wire. */
static const uint8_t MOST_WITHOUT_A_GAP = 64;

static uint32_t end_of(const pg_window *window) {
    return window->start + window->length;
}

/* One tablet may have two windows: as a neighbour, and its own pass. */
static bool is_in_beam(const pg_gate *gate, const pg_lane *lane, const pg_window *window) {
    int32_t apart = ahead(end_of(window), lane->object.tail), near = gate->settings.slip >> 1;
    return lane->object.has_tail && apart >= -near && apart <= near;
}

static bool is_passed(const pg_gate *gate, const pg_lane *lane) {
    for (uint8_t at = 0; at < lane->window_count; at++) {
        const pg_window *window = &lane->windows[at];
        if (window->code == PG_PASS && !window->met && is_in_beam(gate, lane, window)) return true;
    }
    return false;
}

static void mark_met(const pg_gate *gate, pg_lane *lane) {
    for (uint8_t at = 0; at < lane->window_count; at++) {
        if (is_in_beam(gate, lane, &lane->windows[at])) lane->windows[at].met = true;
    }
}

static void book(const pg_gate *gate, pg_lane *lane) {
    pg_reject reject = {lane->object.front, lane->object.pitch};
    if (!lane->object.is_booked && gate->settings.confirm && lane->reject_count < PG_REJECTS_PER_LANE) {
        lane->rejects[lane->reject_count++] = reject;
    }
    lane->object.is_booked = true;
}

static void begin_object(pg_gate *gate, pg_lane *lane, uint32_t front, bool is_close) {
    pg_object *object = &lane->object;
    uint32_t pitch = front - object->front;
    gate->sensed++;
    object->front = front;
    object->pitch = is_close && pitch <= UINT16_MAX ? (uint16_t)pitch : 0;
    object->was_in_reach = object->is_booked = object->may_be_blown_off = lane->has_spare = false;
}

/* Of the tablets whose windows have begun, the one whose tail comes first. */
static void take_for_tablet(const pg_gate *gate, pg_lane *lane, uint32_t front, bool is_touching) {
    pg_object *object = &lane->object;
    object->has_tail = false;
    for (uint8_t at = 0; at < lane->window_count; at++) {
        const pg_window *window = &lane->windows[at];
        /* A quick valve leaves less room before the front than the position error needs. */
        bool may_be_early = is_touching || gate->settings.jet || window->code == PG_NEIGHBOUR;
        int32_t early = may_be_early ? gate->settings.slip >> 1 : 0;
        if (window->code == PG_EMPTY || window->met || ahead(front, window->start) < -early) continue;
        if (ahead(gate->position, end_of(window)) > 0) continue;
        if (!object->has_tail || ahead(end_of(window), object->tail) < 0) object->tail = end_of(window);
        object->has_tail = true;
    }
    object->has_pass = is_passed(gate, lane);
}

/* No gap came after the tablet, so another object touches it. False if that cannot be. */
static bool run_on(pg_gate *gate, pg_lane *lane) {
    uint32_t tail = lane->object.tail;
    bool had_pass = lane->object.has_pass;
    mark_met(gate, lane);
    take_for_tablet(gate, lane, tail, true);
    if (lane->without_a_gap < MOST_WITHOUT_A_GAP) lane->without_a_gap++;
    if ((had_pass && !lane->object.has_tail) || lane->without_a_gap == MOST_WITHOUT_A_GAP) return false;
    begin_object(gate, lane, tail, true);
    lane->object.was_in_reach = had_pass;
    return true;
}

static void follow(pg_gate *gate, pg_lane *lane) {
    pg_object *object = &lane->object;
    bool is_in_reach = false;
    for (uint8_t at = 0; at < lane->window_count && !is_in_reach; at++) {
        const pg_window *window = &lane->windows[at];
        int32_t depth = into(gate, window), reach = window->length + gate->settings.closing;
        is_in_reach = window->code != PG_NEIGHBOUR && depth >= 0 && depth <= reach;
    }
    if (is_in_reach) object->was_in_reach = true;
    if (object->has_tail) {
        /* A pass may come after its tablet was called a neighbour. */
        if (!object->has_pass) object->has_pass = is_passed(gate, lane);
    } else if (is_in_reach) {
        object->is_booked = true;
        gate->latched |= PG_PASS_MET_TWO;
    } else {
        book(gate, lane);
    }
}

static void leave(pg_gate *gate, pg_lane *lane) {
    pg_object *object = &lane->object;
    int32_t late = ahead(gate->position, object->tail), slip = gate->settings.slip;
    if (!object->has_tail) return;
    if (late >= -slip || (object->may_be_blown_off && object->was_in_reach)) {
        mark_met(gate, lane);
        if (late > slip && object->has_pass) gate->latched |= PG_BELT_SLIP;
    } else if (object->was_in_reach) {
        gate->latched |= object->has_pass ? PG_BELT_SLIP : PG_PASS_MET_TWO;
    } else if (!lane->has_spare) { /* it was a reject, just ahead of that tablet */
        book(gate, lane);
    }
    forget(object);
}

static void watch_gate(pg_gate *gate, pg_lane *lane, bool beam) {
    pg_object *object = &lane->object;
    bool came = beam && !lane->at_gate, went = lane->at_gate && !beam;
    lane->at_gate = beam;
    if (went) {
        lane->has_cleared = true;
        lane->cleared = gate->position;
        leave(gate, lane);
    }
    if (!beam) return;
    if (came) {
        bool is_close = lane->has_cleared && gate->position - lane->cleared <= (uint32_t)gate->settings.slip;
        lane->without_a_gap = 0;
        begin_object(gate, lane, gate->position, is_close);
        take_for_tablet(gate, lane, gate->position, false);
    } else if (!object->has_tail) {
        /* A neighbour may touch a reject. A tablet with a pass may not. */
        take_for_tablet(gate, lane, gate->position, false);
        if (object->has_pass) object->has_tail = object->has_pass = false;
    } else if (ahead(gate->position, object->tail) > gate->settings.slip && !run_on(gate, lane)) {
        forget(object);
        gate->latched |= PG_BELT_SLIP;
        return;
    }
    follow(gate, lane);
}

static void watch_chute(pg_gate *gate, pg_lane *lane, bool beam) {
    bool came = beam && !lane->in_chute;
    lane->in_chute = beam;
    if (came) lane->chute_since = gate->position;
    if (!lane->reject_count) {
        if (came) lane->has_spare = true;
        return;
    }
    const pg_reject *oldest = &lane->rejects[0];
    int32_t broken = ahead(gate->position, lane->chute_since), confirm = gate->settings.confirm;
    if (!came && beam && oldest->pitch && oldest->pitch <= broken && broken <= confirm) {
        /* The beam is broken for too long for the object ahead alone, but not for as long as by a jam. */
        lane->chute_since += oldest->pitch;
    } else if (!came) {
        if (ahead(gate->position, oldest->front) <= confirm) return;
        gate->latched |= PG_REJECT_NOT_CONFIRMED;
    }
    lane->reject_count--;
    memmove(lane->rejects, lane->rejects + 1, lane->reject_count * sizeof lane->rejects[0]);
}

/* ---- The scan ---- */

static const uint32_t PRESS_LASTS_MS = 500; /* a press that the PC missed must not clear anything later */

static void begin_scan(pg_gate *gate, const pg_inputs *inputs, uint32_t time_ms) {
    bool low_air = inputs->low_air || (gate->settings.jet && !inputs->air_ok);
    gate->time_ms = time_ms;
    /* Remembered, or the clock's wrap would bring a dead heartbeat back. */
    if ((uint32_t)(time_ms - gate->last_beat_ms) > PG_HEARTBEAT_TIMEOUT_MS) gate->beating = false;
    if ((uint32_t)(time_ms - gate->pressed_ms) > PRESS_LASTS_MS) gate->pressed = false;
    if (inputs->acknowledge && !gate->button) {
        gate->pressed = true;
        gate->pressed_ms = time_ms;
        gate->pressed_on = gate->latched;
    }
    gate->button = inputs->acknowledge;
    gate->standing = (uint16_t)((inputs->bin_full ? PG_BIN_FULL : 0) | (low_air ? PG_LOW_AIR : 0));
    gate->latched |= gate->standing;
    if (!pg_is_ready(gate)) void_passes(gate);
}

static void retire(pg_gate *gate, pg_lane *lane) {
    uint8_t kept = 0;
    for (uint8_t at = 0; at < lane->window_count; at++) {
        pg_window window = lane->windows[at];
        int32_t depth = into(gate, &window), length = window.length;
        bool is_pass = window.code == PG_PASS;
        if (depth > length && !window.used) {
            window.used = true;
            if (is_pass) gate->opened++;
        }
        if (depth <= length + gate->settings.closing) {
            lane->windows[kept++] = window;
        } else if (gate->settings.slip && is_pass && !window.met && !is_in_beam(gate, lane, &window)) {
            gate->latched |= PG_PASS_MET_NOTHING;
        }
    }
    lane->window_count = kept;
}

/* A dead encoder must not hold a gate open. A pass of length 0 fires one on a standing belt. */
static bool is_lane_open(const pg_gate *gate, const pg_lane *lane, int32_t lead) {
    for (uint8_t at = 0; at < lane->window_count; at++) {
        const pg_window *window = &lane->windows[at];
        int32_t depth = into(gate, window), length = window->length;
        if (window->code == PG_NEIGHBOUR || depth < 0 || depth > length - lead) continue;
        if (gate->moving || (window->code == PG_PASS && !length)) return true;
    }
    return false;
}

uint16_t pg_scan(pg_gate *gate, const pg_inputs *inputs, uint32_t time_ms) {
    uint16_t open = 0, all = 0;
    begin_scan(gate, inputs, time_ms);
    /* The position is the furthest that the belt has been, so a little roll-back changes nothing. */
    int32_t advance = ahead(inputs->counter, gate->position);
    int32_t missed, lead = reckon(gate, advance, &missed), most_step = gate->settings.most_step;
    /* A jump either way, or a stop too sudden for a belt, would move the held passes on to other tablets. */
    bool has_jumped = advance < -gate->settings.rollback || advance > most_step || missed > most_step;
    bool is_silent = has_dropped_out(gate, advance, inputs->drive_stopped);
    bool is_lost = has_jumped || is_silent || inputs->at_speed != gate->at_speed;
    if (is_lost) {
        gate->at_speed = inputs->at_speed;
        stop_reckoning(gate);
        begin_run(gate);
    }
    bool is_at_furthest = is_lost || advance >= 0;
    if (is_at_furthest) gate->position = inputs->counter;
    for (uint8_t number = 0; number < gate->settings.lanes; number++) {
        pg_lane *lane = &gate->lanes[number];
        uint16_t bit = (uint16_t)(1u << number);
        if (gate->settings.slip) {
            if (gate->settings.jet && !gate->moving) lane->object.may_be_blown_off = true;
            if (is_at_furthest) watch_gate(gate, lane, inputs->gate_beams & bit);
            watch_chute(gate, lane, inputs->chute_beams & bit);
        }
        retire(gate, lane);
        if (is_lane_open(gate, lane, lead)) open |= bit;
        all |= bit;
    }
    if (!pg_is_ready(gate)) open = 0;
    /* A jet blows on a standing belt too, as a reject may stand in front of it. */
    return gate->settings.jet ? all ^ open : open;
}

/* ---- Requests ---- */

/* All or none, because a window may admit a tablet that only another one tells of. */
static bool take(pg_gate *gate, const pg_request *request) {
    uint8_t wanted[PG_MOST_LANES] = {0};
    for (uint8_t at = 0; at < request->verdict_count; at++) {
        const pg_verdict *verdict = &request->verdicts[at];
        if (verdict->code == PG_REJECT) continue;
        if (verdict->lane >= gate->settings.lanes || ahead(verdict->start, gate->position) < 0) return false;
        if (gate->lanes[verdict->lane].window_count + ++wanted[verdict->lane] > PG_WINDOWS_PER_LANE) {
            return false;
        }
    }
    for (uint8_t at = 0; at < request->verdict_count; at++) {
        const pg_verdict *verdict = &request->verdicts[at];
        if (verdict->code == PG_REJECT) continue;
        pg_lane *lane = &gate->lanes[verdict->lane];
        pg_window window = {verdict->start, verdict->length, verdict->code & 3u, false, false};
        lane->windows[lane->window_count++] = window;
    }
    return true;
}

bool pg_hear(pg_gate *gate, const pg_request *request) {
    uint16_t gap = (uint16_t)(request->sequence - gate->sequence);
    if (request->pc_run != gate->pc_run) {
        begin_run(gate);
        gate->pc_run = request->pc_run;
        gate->heartbeat = request->heartbeat;
        gate->beating = false;
    } else if (gap == 0 || gap >= 0x8000u) {
        return false;
    }
    gate->sequence = request->sequence;
    gate->taken = false;
    if (request->plc_run == gate->run) {
        if (request->heartbeat != gate->heartbeat) {
            gate->heartbeat = request->heartbeat;
            gate->last_beat_ms = gate->time_ms;
            gate->beating = true;
        }
        if (request->command & PG_ACKNOWLEDGE) {
            gate->latched = gate->standing;
            gate->pressed = false;
        }
        if (request->command & PG_LATCH_DEFECT_RUN) gate->latched |= PG_DEFECT_RUN;
        gate->taken = pg_is_ready(gate) && take(gate, request);
    }
    return true;
}

/* ---- The wire ---- */

/* CRC-16/CCITT-FALSE, a byte at a time: a long line must not hold up the scan on a small chip. */
static uint16_t crc(const char *text, uint16_t size) {
    uint16_t sum = 0xFFFFu;
    while (size--) {
        unsigned mix = (unsigned)(sum >> 8) ^ (uint8_t)*text++;
        mix ^= mix >> 4;
        sum = (uint16_t)((unsigned)sum << 8 ^ mix << 12 ^ mix << 5 ^ mix);
    }
    return sum;
}

typedef struct {
    const char *at;
    bool is_sound;
} reader;

static uint32_t read_hex(reader *from, uint8_t digits) {
    uint32_t value = 0;
    while (digits--) {
        char digit = *from->at++;
        bool is_letter = digit >= 'A' && digit <= 'F';
        if (!is_letter && (digit < '0' || digit > '9')) from->is_sound = false;
        value = value << 4 | (uint8_t)(is_letter ? digit - 'A' + 10 : digit - '0');
    }
    return value;
}

static uint32_t read_field(reader *from, char mark, uint8_t digits) {
    if (*from->at++ != mark) from->is_sound = false;
    return read_hex(from, digits);
}

static void read_verdict(reader *from, pg_verdict *verdict) {
    char comma = *from->at++, code = *from->at++;
    bool is_reject = code == 'D' || code == 'L' || code == 'U';
    verdict->code = code == 'P' ? PG_PASS : code == 'E' ? PG_EMPTY : code == 'N' ? PG_NEIGHBOUR : PG_REJECT;
    if (comma != ',' || (verdict->code == PG_REJECT && !is_reject)) from->is_sound = false;
    verdict->lane = (uint8_t)read_hex(from, 1);
    verdict->start = read_hex(from, 8);
    verdict->length = (uint16_t)read_hex(from, 4);
}

static bool decode_request(const char *text, uint16_t size, pg_request *request) {
    reader from = {text, true};
    if (size && text[size - 1] == '\r') size--;
    /* The fields have fixed widths, so a right size keeps every read inside the line. */
    if (size < PG_HEAD_SIZE + PG_SEAL_SIZE) return false;
    uint16_t body = (uint16_t)(size - PG_SEAL_SIZE);
    if ((body - PG_HEAD_SIZE) % PG_VERDICT_SIZE) return false;
    request->verdict_count = (uint8_t)((body - PG_HEAD_SIZE) / PG_VERDICT_SIZE);
    request->pc_run = read_field(&from, '$', 8);
    request->plc_run = read_field(&from, ',', 8);
    request->sequence = (uint16_t)read_field(&from, ',', 4);
    request->heartbeat = (uint8_t)read_field(&from, ',', 2);
    request->command = (uint8_t)read_field(&from, ',', 1);
    for (uint8_t at = 0; at < request->verdict_count; at++) read_verdict(&from, &request->verdicts[at]);
    return read_field(&from, '*', 4) == crc(text, body) && from.is_sound;
}

bool pg_feed(pg_line *line, uint8_t byte, pg_request *request) {
    if (byte == '\n') {
        uint16_t size = line->size;
        line->size = 0;
        return decode_request(line->text, size, request);
    }
    /* Noise before the start mark is passed over, and so is the rest of a line that is too long. */
    if (byte == '$' || line->size == sizeof line->text) line->size = 0;
    if (byte == '$' || line->size) line->text[line->size++] = (char)byte;
    return false;
}

static char *write_field(char *at, char mark, uint32_t value, uint8_t digits) {
    *at++ = mark;
    for (uint8_t place = digits; place--; value >>= 4) at[place] = "0123456789ABCDEF"[value & 0xF];
    return at + digits;
}

void pg_reply(const pg_gate *gate, char text[PG_REPLY_SIZE]) {
    uint16_t state = gate->latched | PG_STREAMS;
    /* Nobody has seen an alarm that came after the press. */
    if (gate->pressed && gate->latched == gate->pressed_on) state |= PG_ACK_PRESSED;
    if (gate->taken) state |= PG_TAKEN;
    if (gate->at_speed) state |= PG_AT_SPEED;
    if (pg_is_ready(gate)) state |= PG_READY;
    char *at = write_field(text, '!', gate->pc_run, 8);
    at = write_field(at, ',', gate->run, 8);
    at = write_field(at, ',', gate->sequence, 4);
    at = write_field(at, ',', gate->position, 8);
    at = write_field(at, ',', state, 4);
    at = write_field(at, ',', gate->opened, 4);
    at = write_field(at, ',', gate->dropped, 4);
    at = write_field(at, ',', gate->sensed, 4);
    at = write_field(at, '*', crc(text, (uint16_t)(at - text)), 4);
    *at = '\n';
}
