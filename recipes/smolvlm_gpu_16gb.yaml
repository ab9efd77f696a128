# The same on one 16 GB GPU, with See or Guess's batch of 32 and its two epochs.
base: smolvlm
num_train_epochs: 2
per_device_train_batch_size: 8
gradient_accumulation_steps: 4
gradient_checkpointing: true
