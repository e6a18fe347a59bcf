# Four lanes of small tablets in close streams, sorted by air jets. That is about 90 tablets a second.
lanes: 4
speed_mm_s: 300
tablet_mm: 10
gap_mm: [3, 6]
gate:
  kind: jet
  distance_mm: 250
  valve_ms: 2
plc:
  scan_ms: 4
