# The five-setting sweep with 40 trials, at the demo's size.
extends: demo
search:
  trials: 40
  trials_per_generator: null
arms: {}
