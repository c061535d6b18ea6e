# The profile for `--profile slurm`. It says where jobs run, never what they compute. See docs/cluster.md.

# ---- Your cluster: uncomment and edit what it needs. ----
default-resources:
  # slurm_partition: gpu       # one with GPUs (`sinfo -o "%P %G"`); otherwise the default partition
  # slurm_account: my_project  # otherwise your default account
  # qos: normal                # otherwise the account's default QOS
  # constraint: ampere         # node features (`sinfo -o "%P %f"`)
  # gpu_model: a100            # otherwise any GPU
  # gres: gpu:a100:1           # instead of gpu_model, where the site wants --gres and not --gpus

  # A job gets SIGTERM two minutes before its time limit, and saves a checkpoint. SLURM may requeue it.
  # Add sbatch options that have no resource of their own, such as --exclude or --mail-type.
  slurm_extra: "'--signal=TERM@120 --requeue'"
# ---------------------------------------------------------

executor: slurm
jobs: 100  # queued or running at once
scheduler: greedy  # the default solves an integer program each time one of thousands of shards ends
local-cores: 2  # for the light steps, on the login node

# Each retry is a new job that resumes from the checkpoint.
retries: 10
rerun-incomplete: true
keep-going: true
show-failed-logs: true
latency-wait: 60

# The default, sacct, needs accounting.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 5
