belt:
  lanes: 7
  max_speed_mm_s: 1030.0
calibration: calibration.json
camera:
  belt_runs: up
  exposure_us: 40
  frame_rate_hz: null
  gain_db: 0
  kind: files
  max_delay_ms: 2
  mm_per_px: 0.06
  path: recording
  scan: line
  thin_window: false
control_socket: /srv/station/control
gate:
  close_ms: 15.0
  distance_mm: 150.0
  max_position_error_mm: 5
  open_ms: 15.0
inference:
  verifier: true
page:
  port: 0
plc:
  baud: 115200
  link: serial
  mm_per_count: 0.05
  port: /srv/station/plc
  scan_ms: 5.0
recipe: recipe
records:
  picture_quota_mb: 200
