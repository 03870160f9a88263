# Paper 2's table at a size for two cores. docs/measurements.md has the command and the result.
extends: continuous-augmentation
data: {image_size: 64, crop: null, patient_pattern: '^(\d+)[LR]'}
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
regressor: {stages: 2, steps: 130, learning_rate: 5e-3, lists: 1, evaluations: 4}
resources: {cpus: 1, gpus: 0}
search:
  space:
    augmentation.epsilon: [1, 0.5, 0.25]
    regressor.listnet_weight: [0.1, 1]
arms:
  baseline: {set: {augmentation.source: none}}
  classic augmentation: {set: {augmentation.source: none, regressor.classic_augmentation: true}}
  GAN images as labelled: {set: {augmentation.use: labelled, augmentation.sequences: 1000}}
  ranking on real images: {set: {augmentation.source: real}}
  epsilon 1: {set: {augmentation.epsilon: 1}}
  epsilon 0.5: {set: {augmentation.epsilon: 0.5}}
  epsilon 0.25: {set: {augmentation.epsilon: 0.25}}
  no order loss: {set: {csgan.order_weight: 0}}
