// pillgate's gate controller on the `serial` link: for a test rig that has no PLC, or as a gateway to a PLC
// whose program cannot be changed. See docs/gateway.md.
//
// It has not run on a board. The tests build it with avr-gcc, and run it on a simulated chip.
//
// Board: a Mega 2560. One with less memory, such as an Uno, needs a lower PG_MOST_LANES in pillgate_gate.h,
// and the compiler says so. The Mega's earliest bootloader hangs after a watchdog reset, with the pins off.
//
// Wiring: a diverter's pin is high only for a pass, and a jet's is high to blow. Pins float during a reset,
// so each driver needs a pull-down resistor. Keep outputs off pin 13, which the bootloader flashes.

#include <Arduino.h>
#include <EEPROM.h>
#include <avr/wdt.h>

#include "pillgate_gate.h"

// ---- Settings: these must agree with the station's ----

const uint32_t BAUD = 115200;
const uint8_t LANES = 1;
// Distances are in counts, four to each line of the encoder.
const int32_t MOST_STEP = 100;  // the most that the belt can advance in one turn of loop()
const int32_t ROLLBACK = 8;
const int32_t SLIP = 0;         // above 0 needs a beam at each gate
const int32_t CLOSING = 0;      // belt that goes by while a gate closes
const int32_t CONFIRM = 0;      // above 0 needs SLIP, and a beam in each chute
const int32_t STALL_MS = 20;    // how long the encoder may stand before the gates shut
const bool JET = false;         // the outputs are high to reject; needs AIR_OK_PIN and READY_PIN
const bool INVERTED = false;    // with JET: low to reject, for a valve that is open without power
// For an input that counts edges: with JET and SLIP, one pulse for each reject that meets the gate's beam.
const uint32_t PULSE_MS = 0;

const uint8_t NO_PIN = 0xFF;
const uint8_t ENCODER_A_PIN = 2, ENCODER_B_PIN = 3;  // both need interrupts; A leads going forwards
const uint8_t GATE_PINS[] = {4};
// Sensors pull their pin low while all is well, so a cut wire reads as a broken beam or an alarm.
const uint8_t GATE_BEAM_PINS[] = {NO_PIN};
const uint8_t CHUTE_BEAM_PINS[] = {NO_PIN};
const uint8_t BIN_FULL_PIN = NO_PIN, LOW_AIR_PIN = NO_PIN;
// Low from when the drive is told to stop until the belt runs again. Without it, a stop voids the passes.
const uint8_t DRIVE_STOPPED_PIN = NO_PIN;
const uint8_t AIR_OK_PIN = NO_PIN;       // low while there is air
const uint8_t ACKNOWLEDGE_PIN = NO_PIN;  // low while the button is pressed
const uint8_t READY_PIN = NO_PIN;        // high while tablets may be fed

// ---- The program ----

static_assert(sizeof GATE_PINS == LANES && sizeof GATE_BEAM_PINS == LANES && sizeof CHUTE_BEAM_PINS == LANES,
              "Each list of pins needs one entry for each lane");
static_assert(LANES <= PG_MOST_LANES, "Raise PG_MOST_LANES in pillgate_gate.h");
static_assert(MOST_STEP >= 1, "MOST_STEP must be at least 1");
static_assert(SLIP || !CONFIRM, "Confirming rejects needs the beams at the gates");
static_assert(!JET || (AIR_OK_PIN != NO_PIN && READY_PIN != NO_PIN),
              "A jet without air or power ejects nothing. Set AIR_OK_PIN, and stop the feeder by READY_PIN");
static_assert(JET || !INVERTED, "A diverter must eject without power. INVERTED is only for JET");
static_assert(!PULSE_MS || (JET && SLIP), "PULSE_MS needs JET, and SLIP for the beams at the gates");

// A stack that runs into the variables would move windows. The tests measure these numbers.
const uint16_t OTHER_BYTES = 256, OTHER_BYTES_PER_LANE = 16;  // the serial port's buffers, and small variables
const uint16_t STACK_BYTES = 384;  // about twice the deepest that was seen
static_assert(sizeof(pg_gate) + sizeof(pg_line) + sizeof(pg_request) + OTHER_BYTES +
                  OTHER_BYTES_PER_LANE * LANES + STACK_BYTES <= RAMEND + 1 - RAMSTART,
              "This board has too little memory. Lower PG_MOST_LANES in pillgate_gate.h, or use a Mega 2560");

const int RUN_ADDRESS = 0, LATCHES_ADDRESS = 4;

pg_gate gate;
pg_line line;
pg_request request;
uint16_t savedLatches;
volatile uint32_t counter;
volatile uint8_t phase;

// 0 to 3, rising as the belt goes forwards.
uint8_t readPhase() {
  bool a = digitalRead(ENCODER_A_PIN) == HIGH, b = digitalRead(ENCODER_B_PIN) == HIGH;
  return (b ? 2 : 0) + (a != b ? 1 : 0);
}

void countEdge() {
  uint8_t now = readPhase(), step = (now - phase) & 3;
  phase = now;
  // Two phases at once is a missed edge, and a belt fast enough for that is going forwards.
  counter = step == 3 ? counter - 1 : counter + step;
}

uint32_t readCounter() {
  noInterrupts();  // the chip reads it a byte at a time
  uint32_t value = counter;
  interrupts();
  return value;
}

void setUpSensor(uint8_t pin) {
  if (pin != NO_PIN) pinMode(pin, INPUT_PULLUP);
}

bool isTripped(uint8_t pin) {
  return pin != NO_PIN && digitalRead(pin) == HIGH;
}

bool isActive(uint8_t pin) {
  return pin != NO_PIN && digitalRead(pin) == LOW;
}

uint16_t readBeams(const uint8_t *pins) {
  uint16_t beams = 0;
  for (uint8_t lane = 0; lane < LANES; lane++) {
    if (isTripped(pins[lane])) beams |= 1u << lane;
  }
  return beams;
}

void driveGates(uint16_t energised) {
  for (uint8_t lane = 0; lane < LANES; lane++) {
    digitalWrite(GATE_PINS[lane], (bool)(energised >> lane & 1) != INVERTED ? HIGH : LOW);
  }
}

void ejectAll() {
  driveGates(JET ? 0xFFFF : 0);
}

void driveReady(bool isReady) {
  if (READY_PIN != NO_PIN) digitalWrite(READY_PIN, isReady ? HIGH : LOW);
}

struct Pulse {
  uint32_t startedMs, quietAt;  // the position when the jet was last quiet
  bool isOn, wasInBeam, isSent;
};

// A reject gets its pulse as it meets the beam. If it touches a tablet that passed, the pulse comes once that
// tablet must have gone.
bool followPulse(Pulse &pulse, bool blows, bool isInBeam, uint32_t nowMs) {
  if (!blows) pulse.quietAt = gate.position;
  if (!blows || !isInBeam) pulse.isSent = false;
  const bool isDue = !pulse.wasInBeam || gate.position - pulse.quietAt > (uint32_t)SLIP;
  if (blows && isInBeam && isDue && !pulse.isSent) {
    pulse.isOn = pulse.isSent = true;
    pulse.startedMs = nowMs;
  }
  pulse.wasInBeam = isInBeam;
  if (nowMs - pulse.startedMs + 1 > PULSE_MS) pulse.isOn = false;
  return pulse.isOn;
}

uint16_t asPulses(uint16_t blowing, uint16_t beams, uint32_t nowMs) {
  static Pulse pulses[LANES];
  uint16_t on = 0;
  for (uint8_t lane = 0; lane < LANES; lane++) {
    if (followPulse(pulses[lane], blowing >> lane & 1, beams >> lane & 1, nowMs)) on |= 1u << lane;
  }
  return on;
}

uint32_t nextRun() {
  uint32_t run;
  EEPROM.get(RUN_ADDRESS, run);
  run += 65536UL;
  EEPROM.put(RUN_ADDRESS, run);
  return run;
}

// Opening the port resets most boards, and a restart of the PC must not clear an alarm.
// The byte is inverted, so that a blank EEPROM holds no alarms.
void saveLatches() {
  if (gate.latched == savedLatches) return;
  // A write can block for milliseconds, and nothing may pass next to an alarm anyway.
  if (!PULSE_MS) ejectAll();
  savedLatches = gate.latched;
  EEPROM.update(LATCHES_ADDRESS, (uint8_t)~(savedLatches >> 8));
}

uint16_t loadLatches() {
  return (uint16_t)(~EEPROM.read(LATCHES_ADDRESS) & 0x7F) << 8;
}

void setup() {
  MCUSR = 0;  // after a watchdog reset, its flag holds the watchdog on
  wdt_disable();
  ejectAll();
  driveReady(false);
  if (READY_PIN != NO_PIN) pinMode(READY_PIN, OUTPUT);
  for (uint8_t lane = 0; lane < LANES; lane++) {
    pinMode(GATE_PINS[lane], OUTPUT);
    setUpSensor(GATE_BEAM_PINS[lane]);
    setUpSensor(CHUTE_BEAM_PINS[lane]);
  }
  setUpSensor(BIN_FULL_PIN);
  setUpSensor(LOW_AIR_PIN);
  setUpSensor(DRIVE_STOPPED_PIN);
  setUpSensor(AIR_OK_PIN);
  setUpSensor(ACKNOWLEDGE_PIN);
  setUpSensor(ENCODER_A_PIN);
  setUpSensor(ENCODER_B_PIN);
  phase = readPhase();
  attachInterrupt(digitalPinToInterrupt(ENCODER_A_PIN), countEdge, CHANGE);
  attachInterrupt(digitalPinToInterrupt(ENCODER_B_PIN), countEdge, CHANGE);

  const pg_settings settings = {LANES, MOST_STEP, ROLLBACK, SLIP, CLOSING, CONFIRM, STALL_MS, JET};
  pg_init(&gate, &settings, nextRun(), readCounter());
  gate.latched = savedLatches = loadLatches();
  Serial.begin(BAUD);
  wdt_enable(WDTO_30MS);  // a hung loop must not hold a gate open
}

void loop() {
  wdt_reset();
  bool hasRequest = false;
  // Only what is waiting now, so that a flood cannot starve the scan.
  for (int waiting = Serial.available(); waiting > 0 && !hasRequest; waiting--) {
    hasRequest = pg_feed(&line, (uint8_t)Serial.read(), &request);
  }

  const pg_inputs inputs = {readCounter(), true, readBeams(GATE_BEAM_PINS), readBeams(CHUTE_BEAM_PINS),
                            isTripped(BIN_FULL_PIN), isTripped(LOW_AIR_PIN), isActive(DRIVE_STOPPED_PIN),
                            isActive(AIR_OK_PIN), isActive(ACKNOWLEDGE_PIN)};
  const uint32_t nowMs = millis();
  const uint16_t energised = pg_scan(&gate, &inputs, nowMs);
  driveGates(PULSE_MS ? asPulses(energised, inputs.gate_beams, nowMs) : energised);
  driveReady(pg_is_ready(&gate));

  // Waiting for room would stall the gates, and the PC copes with a lost reply.
  if (hasRequest && pg_hear(&gate, &request) && Serial.availableForWrite() >= PG_REPLY_SIZE) {
    char reply[PG_REPLY_SIZE];
    pg_reply(&gate, reply);
    Serial.write((const uint8_t *)reply, sizeof reply);
  }
  saveLatches();
}
