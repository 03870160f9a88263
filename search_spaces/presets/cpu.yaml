# The five-setting sweep on your own images, sized for a machine without a GPU.
data:
  image_size: 64
augmentation:
  sequences: 64
csgan:
  steps: 800
  learning_rate: 1e-3
  mapping_learning_rate: 1e-3
  width: 16
  max_width: 32
  depth: 2
  bottleneck: 0
  patch: 4
  residual: true
  style_size: 16
  diversity_weight: 0
  ema: 0.98
diffusion:
  pretrained: null
  widths: [48, 64]
  patch: 8
  prediction: sample
  noise_shift: 2
  steps: 1400
  batch_size: 16
  learning_rate: 3e-3
  schedule: cosine
  ema: 0.98
  synthetic_per_grade: 200
sampling:
  steps: 8
  batch_size: 64
regressor:
  stages: 2
  steps: 200
  learning_rate: 5e-3
  lists: 1
  evaluations: 4
resources:
  gpus: 0  # models this small gain little from a GPU, and would queue for it
evaluation:
  sequences: 64
  step: 0.5
  dinov2: facebook/dinov2-small  # a fourteenth of the size of the one that published figures are on
search:
  trials: 6
  trials_per_generator: 3
  space:
    diffusion.min_snr_gamma: [1, 3, 5]
    diffusion.synthetic_ratio: [0, 0.15, 0.3]
    sampling.guidance_scale: {low: 1, high: 4, step: 0.5}
    augmentation.epsilon: [1, 0.5, 0.25]
    regressor.listnet_weight: {low: 0.01, high: 10, log: true}
