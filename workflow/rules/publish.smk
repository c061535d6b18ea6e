rule export_run:
    """Write a run's certificate, beside all that is needed to check and use it."""
    input:
        inputs("run"),
    output:
        PATTERNS["run"],
    log:
        "results/logs/export_run/{name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        stage=folder("run"),
    shell:
        "{scripts.export_run} {params.stage:q} --log {log:q}"


rule plot:
    """Draw a figure as PDF and PNG, with its numbers as CSV."""
    input:
        inputs("figure"),
    output:
        PATTERNS["figure"],
    log:
        "results/logs/plot/{name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        stage=folder("figure"),
    shell:
        "{scripts.plot} {params.stage:q} --log {log:q}"
