# DeepSpeed on one machine or many. Run the launcher on each, with --machine_rank and --main_process_ip.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 2
num_processes: 16
rdzv_backend: static
same_network: true
deepspeed_config:
  zero_stage: 2
  # The other launchers write the whole environment, access tokens included, to .deepspeed_env.
  deepspeed_multinode_launcher: standard
