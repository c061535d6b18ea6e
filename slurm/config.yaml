# The profile for `--profile slurm`. It says where jobs run, never what they compute. See docs/cluster.md.

# ---- Your cluster: uncomment and edit what it needs. ----
default-resources:
  # slurm_partition: gpu       # one with GPUs (`sinfo -o "%P %G"`); otherwise the default partition
  # slurm_account: my_project  # otherwise the account of your recent jobs
  # gpu_model: a100            # otherwise any GPU

  # A job gets SIGTERM two minutes before its time limit, and saves a checkpoint. A preempted job must be
  # requeued by SLURM, since Snakemake waits for it. Add other sbatch options here.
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

# The default, sacct, hangs on a cluster without accounting, and after scancel.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 5
