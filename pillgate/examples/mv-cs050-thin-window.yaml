# A Hikrobot MV-CS050-10UC as a line scanner, under a line light such as the XCY-ICS400-V2 platform's.
# No real camera has run this: see docs/commissioning.md.
recipe: recipes/aspirin
calibration: calibration.json
camera:
  producer: /opt/MVS/lib/64/MvProducerU3V.cti
  scan: line
  thin_window: true
  belt_runs: down # towards the bottom of the pictures that `camera grab` saves
  mm_per_px: 0.06
  height: 256
  offset_y: 896 # the middle of the sensor; move it into the light
  pixel_format: BayerRG8
  frame_rate_hz: 150 # the belt may move half a window between frames
  exposure_us: 50 # under a pixel of blur at 1 m/s
  gain_db: 0
  # Replace these with the two lines that `camera grab` prints.
  min_delay_ms: 1.5
  max_delay_ms: 5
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
