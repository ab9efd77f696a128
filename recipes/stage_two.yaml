# See or Guess's second stage for an NES checkpoint. The default with --counterfactuals.
loss: nde
alpha: 0.95  # a lower one removes more guesses, and then breaks sentences: see docs/claims.md
num_train_epochs: 2
per_device_train_batch_size: 32
learning_rate: 2e-4
warmup_steps: 0.1
lr_scheduler_type: linear
