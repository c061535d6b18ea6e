"""Front ends to SLURM's commands, which let Snakemake's SLURM plugin cope with a site's rules.

The plugin stays the executor, so its flags and resources hold. It finds the front ends first on its PATH.
"""
