# What the Snakemake workflow catalog tells its readers about running this workflow.
usage:
  mandatory-flags:
    desc: >-
      The default preset is the paper's, which needs a GPU cluster (--profile slurm). The preset demo runs on a
      CPU in minutes. docs/config.md describes every setting.
    flags: --config preset=demo
  software-stack-deployment:
    conda: true
  report: true
