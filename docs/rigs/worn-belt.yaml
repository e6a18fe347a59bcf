# A slow line with diverters, one lamp at the side, and a belt that is due for cleaning.
lanes: 5
speed_mm_s: 500
gate:
  distance_mm: 200
  valve_ms: 20
plc:
  scan_ms: 10
belt:
  texture_levels: 3
  shadow: {mm: 0.8, depth: 0.25, towards_deg: 0}
  powder_per_cm2: 5
  film_levels: 3
