# Kurt, Caglar and Temizel (2025): Stable Diffusion 1.4 with three embedders, on one 70/15/15 split of LIMUC.
objective: cmmd
data:
  image_size: 256
  crop: limuc
  aspect: squeeze
splits:
  folds: 1
  test: 0.15
diffusion:
  # These four fit training on the paper's 16 GB card. A larger one is faster with null, false, false and 1.
  micro_batch: 8
  gradient_checkpointing: true
  ema_on_cpu: true
  ema_every: 10
sampling:
  solver: ddpm
  steps: 50
resources:
  cpus: 2
evaluation:
  metrics: [consistency, memorisation, umap, fid, cmmd, precision_vgg16, fd_dinov2]
  sequences: 1100
  step: 0.1
arms:
  CLIP:
    set: {diffusion.embedder: clip}
  BOE:
    set: {diffusion.embedder: boe}
  AOE:
    set: {diffusion.embedder: aoe}
