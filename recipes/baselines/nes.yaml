# NES as the paper has it, at the CPU recipe's size: noise alone bridges the gap between photos and captions.
base: cpu
input_noise: 1.0
modality_gap: none
