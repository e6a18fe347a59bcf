# Both faces and the side, each scanned in its own way. A defect lies on one of the three.
cameras:
  top: {}
  side: {at_mm: 60, sees: side, thin_window: true}
  bottom: {at_mm: 200, sees: underside, scan: area}   # mirrored, as an underside camera is by default
gate: {distance_mm: 450}                              # from the first camera
