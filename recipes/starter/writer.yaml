# The starter's writer: distilgpt2 behind an adapter, which learns to copy any name from its prompt.
base: cpu
decoder_width: null
decoder_layers: null
vocabulary_size: 12288
lora_rank: 32
prefix_length: 3
plain_template: " {}="
entity_source: votes
entity_templates: ["a photo of a {}."]

query_noise: 0.5
num_train_epochs: 1
per_device_train_batch_size: 32
learning_rate: 1.5e-3
weight_decay: 0.01
save_steps: 100
save_total_limit: 1
