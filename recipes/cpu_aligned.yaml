# The CPU recipe for an aligned encoder, whose photos lie among its captions: more noise, and no projection.
base: cpu
input_noise: 1.3
modality_gap: none
num_train_epochs: 2
