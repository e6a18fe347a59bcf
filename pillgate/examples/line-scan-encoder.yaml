# A line-scan camera whose rows are triggered by the belt's encoder, so that pixels are square at any speed.
# No real camera has run this: see docs/commissioning.md.
recipe: recipes/aspirin
calibration: calibration.json
camera:
  scan: line
  mm_per_px: 0.06
  height: 128 # rows in a block
  exposure_us: 40 # under the 58 us that a row lasts at top speed
  gain_db: 0
  trigger_source: EncoderModuleOut # or Encoder0, or rotaryEncoder1: `camera info` lists the camera's
  encoder_a: Line0
  encoder_b: Line1
  encoder_divider: 3 # steps of 0.02 mm
  max_delay_ms: 4 # a guess, from a block's last row
  features:
    - TriggerActivation: RisingEdge # any further feature, in order
belt:
  lanes: 7
  max_speed_mm_s: 1030
gate:
  distance_mm: 150 # from where the belt leaves the camera's view to your gates
  close_ms: 20 # your valve's longest
plc:
  port: /dev/ttyUSB0
  mm_per_count: 0.05
  scan_ms: 5 # your PLC's longest
