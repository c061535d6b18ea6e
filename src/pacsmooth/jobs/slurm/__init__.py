"""Front ends to SLURM's commands, which let Snakemake's SLURM plugin cope with a site's rules.

A front end is a wrapper program that has the name of a SLURM command, such as `sbatch`. The plugin finds the
front ends first on its PATH. The plugin stays the executor, so its flags and resources hold.
"""
