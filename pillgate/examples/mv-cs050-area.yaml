# A Hikrobot MV-CS050-10UC that takes whole frames. No real camera has run this: see docs/commissioning.md.
recipe: recipes/aspirin
calibration: calibration.json
camera:
  producer: /opt/MVS/lib/64/MvProducerU3V.cti
  scan: area
  belt_runs: down # towards the bottom of the pictures that `camera grab` saves
  mm_per_px: 0.06
  pixel_format: BayerRG8
  frame_rate_hz: 30
  exposure_us: 50 # under a pixel of blur at 1 m/s
  gain_db: 0
  strobe_line: Line1
  # Replace these with the two lines that `camera grab` prints.
  min_delay_ms: 14
  max_delay_ms: 20
belt:
  lanes: 7
  max_speed_mm_s: 1030
gate:
  distance_mm: 150 # from where the belt leaves the camera's view to your gates
  close_ms: 20 # your valve's longest
  max_position_error_mm: 7
plc:
  port: /dev/ttyUSB0
  mm_per_count: 0.05
  scan_ms: 5 # your PLC's longest
