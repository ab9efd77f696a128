# For a CPU and 100,000 captions or more. In the time that distilgpt2 reads a third of such a corpus, a narrow GPT-2
# reads all of it one and a half times. With few captions, continue from the starter (adapt.yaml).
encoder: google/siglip-base-patch16-224
decoder: distilbert/distilgpt2
decoder_width: 256
decoder_layers: 4
vocabulary_size: 6144
dropout: 0.0
mapper_width: 256
mapper_layers: 1
mapper_heads: 4
input_length: 4
prefix_length: 4
prompt_template: " {}:"
suppression_threshold: 0.75

# Little noise with projection did best in plans/modality_gap.
input_noise: 0.3
modality_gap: projection
num_train_epochs: 1.5
per_device_train_batch_size: 64
learning_rate: 1.5e-3
weight_decay: 0.1
adam_beta2: 0.98
warmup_steps: 0.04
lr_scheduler_type: linear

key_entities: 1
key_probability: 0.0
