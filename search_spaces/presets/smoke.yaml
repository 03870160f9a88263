# Every stage on a tiny phantom, to show that a machine or cluster works. The models are too small to learn.
extends: demo
data:
  image_size: 16
  phantom_patients: 60
augmentation:
  sequences: 4
csgan:
  steps: 4
  width: 8
  max_width: 8
diffusion:
  widths: [8]
  steps: 8
  synthetic_per_grade: 4
sampling:
  solver: dpm
  steps: 2
regressor:
  width: 4
  stages: 1
  steps: 20
  learning_rate: 2e-2
  evaluations: 2
resources:
  gpus: null
evaluation:
  sequences: 4
  step: 0.5
search:
  trials: 4
  trials_per_generator: 2
arms: {}
