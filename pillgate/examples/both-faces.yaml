# Two line-scan cameras: one above the belt, and one that sees each tablet's underside in a mirror.
# No real camera has run this: see docs/commissioning.md.
recipe: recipes/aspirin
calibration: calibration.json # the first camera's; the other's is calibration-bottom.json
camera: # what they share
  scan: line
  mm_per_px: 0.06
  height: 128 # rows in a block
  exposure_us: 40 # under the 58 us that a row lasts at top speed
  trigger_source: EncoderModuleOut # or Encoder0, or rotaryEncoder1: `camera info` lists the camera's
  encoder_a: Line0
  encoder_b: Line1
  encoder_divider: 3 # steps of 0.02 mm
  max_delay_ms: 4 # a guess, from a block's last row
cameras: # in the order in which the belt meets them
  top:
    serial: DA0000001 # `camera list` shows yours
  bottom:
    serial: DA0000002
    at_mm: 120 # by tape, until `calibrate place` has measured it
    sees: underside
    mirrored: true
belt:
  lanes: 7
  max_speed_mm_s: 1030
gate:
  distance_mm: 350 # from where the belt leaves the first camera's view to your gates
  close_ms: 20 # your valve's longest
plc:
  port: /dev/ttyUSB0
  mm_per_count: 0.05
  scan_ms: 5 # your PLC's longest
