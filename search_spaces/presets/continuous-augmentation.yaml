# Takezaki, Tanaka, Uchida and Kadota (2023): csGAN sequences ranked by ListNet, on five folds of 60/20/20.
objective: f1
data:
  image_size: 256
  crop: limuc
  aspect: squeeze
splits:
  test: rotate
augmentation:
  source: csgan
regressor:
  classic_augmentation: false  # the paper's table gives it a row of its own
resources:
  cpus: 2
search:
  sampler: grid
  space:
    augmentation.epsilon: [1, 0.5, 0.25]
    regressor.listnet_weight: [0.1, 1, 10]
# An arm that ranks picks its own ListNet weight from those above.
arms:
  baseline:
    set: {augmentation.source: none}
  classic augmentation:
    set: {augmentation.source: none, regressor.classic_augmentation: true}
  GAN images as labelled:
    set: {augmentation.use: labelled, augmentation.sequences: 5000}
  ranking on real images:
    set: {augmentation.source: real}
  epsilon 1:
    set: {augmentation.epsilon: 1}
  epsilon 0.5:
    set: {augmentation.epsilon: 0.5}
  epsilon 0.25:
    set: {augmentation.epsilon: 0.25}
  no order loss:
    set: {csgan.order_weight: 0}
