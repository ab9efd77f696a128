# The CPU recipe on SigLIP, with the way across the modality gap that did best in plans/modality_gap.
base: cpu
encoder: google/siglip-base-patch16-224
input_noise: 0.3
modality_gap: projection
