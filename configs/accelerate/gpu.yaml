# One GPU. `speechlm train CONFIG` does the same with no launcher.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_machines: 1
num_processes: 1
