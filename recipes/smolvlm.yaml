# See or Guess for a chat-style captioner, such as HuggingFaceTB/SmolVLM-256M-Instruct, through an adapter on a CPU.
loss: nde
alpha: 0.65
peft_rank: 8
num_train_epochs: 1
# A caption brings two more passes for each of its phrases, so a batch of several takes much memory.
per_device_train_batch_size: 1
gradient_accumulation_steps: 4
learning_rate: 3e-4
warmup_steps: 0.1
lr_scheduler_type: linear
