# Continuing a checkpoint, such as the starter, on a few hundred to some thousand sentences of a new domain.
# The default with --model.
num_train_epochs: 10
per_device_train_batch_size: 32
learning_rate: 4e-4
warmup_steps: 0.1
lr_scheduler_type: linear
inherit_noise: true
