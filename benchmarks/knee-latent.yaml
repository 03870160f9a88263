# A small latent model through Stable Diffusion's VAE. docs/measurements.md has the command and the result.
extends: cpu
objective: spearman
data: {patient_pattern: '^(\d+)[LR]', mirror: false}
splits: {folds: 1}
diffusion:
  vae: stabilityai/sd-vae-ft-mse
  widths: [32, 64]
  prediction: v_prediction
  noise_shift: 1
  min_snr_gamma: 5
  synthetic_ratio: 0
  steps: 2000
  batch_size: 32
  learning_rate: 2e-3
sampling: {steps: 15, guidance_scale: 3}
evaluation: {sequences: 12, step: 1}
search: {space: {}}
