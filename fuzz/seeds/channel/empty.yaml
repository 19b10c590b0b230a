kind: Addons
spec:
  addons: [] # none
