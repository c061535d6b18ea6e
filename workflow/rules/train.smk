rule download:
    """Find or download a data set, or convert your own."""
    input:
        inputs("data"),
    output:
        "results/store/data/{name}/done",
    log:
        "results/logs/download/{name}.log",
    retries: 0  # It tries every mirror itself.
    localrule: True
    conda:
        ENVIRONMENT
    params:
        stage=folder("data"),
        script=command("download"),
    shell:
        "{params.script} {params.stage:q} --log {log:q}"


rule train_prior:
    """Split the training set, and learn the prior's mean from its share."""
    input:
        inputs("prior"),
    output:
        "results/store/prior/{name}/done",
    log:
        "results/logs/train_prior/{name}.log",
    conda:
        ENVIRONMENT
    threads: of_stage("prior", cost.threads)
    resources:
        gpu=1,
        mem_mb=of_stage("prior", cost.megabytes),
        runtime=minutes("prior"),
    params:
        stage=folder("prior"),
        script=command("train_prior"),
    shell:
        "{params.script} {params.stage:q} --log {log:q}"


rule draw_prior:
    """Draw the mean of a random prior."""
    input:
        inputs("random_prior"),
    output:
        "results/store/random_prior/{name}/done",
    log:
        "results/logs/draw_prior/{name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        stage=folder("random_prior"),
        script=command("draw_prior"),
    shell:
        "{params.script} {params.stage:q} --log {log:q}"


rule train_posterior:
    """Train the posterior on S."""
    input:
        inputs("posterior"),
    output:
        "results/store/posterior/{name}/done",
    log:
        "results/logs/train_posterior/{name}.log",
    conda:
        ENVIRONMENT
    threads: of_stage("posterior", cost.threads)
    resources:
        gpu=1,
        mem_mb=of_stage("posterior", cost.megabytes),
        runtime=minutes("posterior"),
    params:
        stage=folder("posterior"),
        script=command("train_posterior"),
    shell:
        "{params.script} {params.stage:q} --log {log:q}"
