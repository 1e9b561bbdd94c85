# The published network and the weak method, with every addition of the default recipe switched off.
split_batch: true
data:
  detail: 1
  derived: false
  superpoints: none
  standardize: false
  jitter: 0.35
  majority: true
  feature_version: 1
  color_dropout: 0
  tile: null
  center_z: null
augment: {turn: false, mirror: false, scale: 0}
network:
  widths: [16, 64, 128, 256, 512]
  ratios: [4, 4, 4, 4, 2]
  stem: 8
  dropout: 0.5
  use_crop_coordinates: true
pretrain: {epochs: 80, steps: 500, decay: 0.95, share: 0.5}
train: {epochs: 80, steps: 500, decay: 0.95, balance: 0, frozen_batch_norm_fraction: 0}
teacher: {trees: 0}
weak: {count_cells: true, propagation: 1, sigma: 1, temperature: 1, prototype_decay: 0}
