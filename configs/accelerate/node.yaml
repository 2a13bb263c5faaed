# The GPUs of one machine, each holding the whole model (DDP). Pass --num_processes for another count.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 8
