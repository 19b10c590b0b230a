kind: Addons
spec: {addons: []}
# --- channels signature v1
# channel: "cosign"
# time: 2026-12-31T10:41:12.637001Z
# cosign-signature: MEUCIQDqtBP8atLre+XxlhCVNz9iJRmXPVne4QGQ+v/7+gPZoQIgIWiq4Nv7UtQwS9nUAQHqbFlwZs0PhgG9fuqfpgL2xJU=
