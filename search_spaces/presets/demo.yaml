# The five-setting sweep on the phantom, large enough that the models learn. Downloads nothing.
extends: cpu
data:
  path: phantom
  image_size: 32
augmentation:
  sequences: 32
csgan:
  steps: 700
  depth: 1
  patch: 2
diffusion:
  widths: [32, 64]
  patch: 4
  steps: 900
sampling:
  solver: dpm_cubic
regressor:
  width: 8
  stages: 4
  steps: 250
  learning_rate: 4e-3
evaluation:
  sequences: 32
  step: 0.25
arms:
  csgan:
    set: {augmentation.source: csgan}
    space: {}
