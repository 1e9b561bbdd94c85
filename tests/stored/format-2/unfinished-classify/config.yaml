seed: 0
minutes: null
data:
  grid: 0.58
  detail: 4
  points: 256
  batch: 2
  channels: [red, green, blue]
  derived: true
  superpoints: default
  standardize: true
  jitter: null
  majority: false
  feature_version: 2
  intensity_range: null
  color_dropout: 0.3
augment: {turn: true, mirror: true, scale: 0.1, noise: 0.0, sensor: 0.0}
network:
  widths: [8, 16]
  ratios: [4, 4]
  neighbors: 16
  stem: 8
  head: [16]
  ramps: true
  dropout: 0.0
  momentum: 0.99
  use_crop_coordinates: false
  precision: float32
pretrain: {epochs: 2, steps: 2, learning_rate: 0.01, decay: cosine, weight_decay: 0.0,
  local_weight: 1.0, share: 0.1}
train: {epochs: 3, steps: 4, learning_rate: 0.01, decay: cosine, weight_decay: 0.0,
  balance: 0.0, frozen_batch_norm_fraction: 0.5}
weak: {patch: 50, count_cells: false, propagation: 0.0, start: 0.375, top: 100, sigma: null,
  temperature: 0.05}
teacher: {trees: 8, regions: true, label_noise_threshold: 0.2, prior: 0.7, label_count_exponent: 0.9,
  sharpen: 3.0, label_weight: 10.0}
semi: {start: 0.5, pseudo_labels: true, optimize: true, threshold: 0.8, confidence_threshold: 1.0,
  smooth: 0.0, forest_exponent: 0.0, aggregate: true, samples: 20, edges: 1.0, consistency: 1.0,
  agreement: 1.0, ema_decay: 0.99}
predict: {votes: 1}
