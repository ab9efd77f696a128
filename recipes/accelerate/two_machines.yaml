# For `accelerate launch --config_file`, on each machine, with its --machine_rank and the first's --main_process_ip.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 2  # on all machines together: one for each GPU
machine_rank: 0
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: "no"  # the recipe's `precision` decides
dynamo_config: {dynamo_backend: "NO"}
use_cpu: false
