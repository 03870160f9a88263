# The five-setting sweep at full size, for a GPU cluster. Every model setting is at its default, the papers' value.
data:
  image_size: 256
  crop: limuc  # the central 224 pixels, since its frames have text at their edges; null keeps the whole image
resources:
  cpus: 2
  workers: auto
evaluation:
  metrics: [consistency, memorisation, fid, cmmd, precision_vgg16, fd_dinov2]
search:
  trials: 40
  space:
    diffusion.min_snr_gamma: [1, 3, 5]
    diffusion.synthetic_ratio: [0, 0.15, 0.3]
    sampling.guidance_scale: {low: 1, high: 4, step: 0.5}
    augmentation.epsilon: [1, 0.5, 0.25]
    regressor.listnet_weight: {low: 0.01, high: 10, log: true}
