"""What joins the plan to Snakemake."""
